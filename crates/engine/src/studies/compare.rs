//! The difference between saved results.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tokenlag_core::analysis::checks::{Check, CheckName, Problem};
use tokenlag_core::studies::compare::{Allowance, Arm, CellKey, Comparison, ComparisonSummary, Profile, differences};
use tokenlag_core::studies::series::{Kind, SeriesSummary};

use crate::spec::{Command, RunSpec};
use crate::store::{Folder, Saved, SavedRun, Scoring, gather, results_inside};
use crate::{Engine, Observer};

/// The runs of one side at one load and workload.
struct Cell {
    key: CellKey,
    label: String,
    names: Vec<String>,
    runs: Vec<Profile>,
}

struct Side {
    name: String,
    cells: Vec<Cell>,
    has_series: bool,
    /// With their paths.
    searches: Vec<(String, SeriesSummary)>,
    /// Whether one of its series stopped before its end.
    is_unfinished: bool,
}

impl Engine<'_> {
    /// Each side is one result or its repeats. Nothing is written.
    pub fn compare(self, baseline: &[PathBuf], candidate: &[PathBuf], spec: &RunSpec) -> Result<ComparisonSummary> {
        spec.expect_consistent(Command::Compare)?;
        ensure!(!baseline.is_empty() && !candidate.is_empty(), "each side needs at least one result");
        let allowances = &spec.judging.max_regression;
        let a = Side::read(baseline, self.observer)?;
        let b = Side::read(candidate, self.observer)?;
        if !a.searches.is_empty() && !b.searches.is_empty() {
            return by_capacities([&a, &b], allowances);
        }
        let is_single = a.cells.len() == 1 && b.cells.len() == 1 && !(a.has_series && b.has_series);
        let partner = |cell: &Cell| b.cells.iter().find(|other| is_single || other.key == cell.key);
        let pairs: Vec<(&Cell, &Cell)> = a.cells.iter().filter_map(|cell| Some((cell, partner(cell)?))).collect();
        ensure!(
            !pairs.is_empty(),
            "the two have no load and lengths in common; compare single steps, such as {}/step-001",
            a.name
        );

        let mut checks = Vec::new();
        for (cell_a, cell_b) in &pairs {
            let found = cell_a
                .runs
                .iter()
                .chain(&cell_b.runs)
                .flat_map(|run| differences(&cell_a.runs[0].summary, &run.summary));
            for check in found {
                if !checks.contains(&check) {
                    checks.push(check);
                }
            }
        }
        let unmatched: Vec<&str> = a
            .cells
            .iter()
            .chain(&b.cells)
            .filter(|cell| !is_single && pairs.iter().all(|(paired, _)| paired.key != cell.key))
            .map(|cell| cell.label.as_str())
            .collect();
        if !unmatched.is_empty() {
            let labels = unmatched.iter().map(|label| label.to_string()).collect();
            checks.push(Problem::StepsUnmatched { labels }.into());
        }
        for side in [&a, &b].into_iter().filter(|side| side.is_unfinished) {
            checks.push(Problem::SideUnfinished { side: side.name.clone() }.into());
        }
        let lacks_steps = !unmatched.is_empty() || a.is_unfinished || b.is_unfinished;
        let compare = |(cell_a, cell_b): &(&Cell, &Cell)| {
            Comparison::new(
                [(&a.name, &cell_a.runs), (&b.name, &cell_b.runs)],
                (!is_single).then(|| cell_a.label.clone()),
                allowances,
            )
        };
        let runs = pairs
            .iter()
            .flat_map(|(cell_a, cell_b)| [cell_a, cell_b])
            .flat_map(|cell| cell.names.iter().zip(&cell.runs));
        let arms = runs.map(|(name, run)| Arm { name: name.clone(), summary: run.summary.clone() }).collect();
        Ok(ComparisonSummary::new(
            "compare",
            pairs.iter().map(compare).collect(),
            arms,
            checks,
            allowances,
            lacks_steps,
        ))
    }
}

/// Two searches try loads of their own, so only their answers can be compared.
fn by_capacities(sides: [&Side; 2], allowances: &[Allowance]) -> Result<ComparisonSummary> {
    let searches = || sides.into_iter().flat_map(|side| &side.searches);
    let first = &sides[0].searches[0].1;
    let (mut checks, mut arms, mut profiles) = (Vec::new(), Vec::new(), Vec::new());
    for (name, search) in searches() {
        let (Some(capacity), Some(step), Some(base)) = (&search.capacity, search.telling_step(), first.telling_step())
        else {
            bail!("the search in {name} has no step; search again");
        };
        ensure!(
            first.capacity.as_ref().is_some_and(|own| own.over == capacity.over),
            "{name} varied another kind of load than {}; search both with the same --over",
            sides[0].name
        );
        let [base, own] = [&base.summary, &step.summary];
        let targets =
            [base, own].map(|summary| summary.slo.as_ref().map_or(String::new(), |slo| slo.description.clone()));
        checks.extend((targets[0] != targets[1]).then(|| Check::from(Problem::MethodDiffers(targets))));
        checks.extend(differences(base, own).into_iter().filter(|check| check.name != CheckName::LoadDiffers));
        checks.extend(search.checks.iter().filter(|check| check.name == CheckName::SpeedDrifted).cloned());
        arms.push(Arm { name: name.clone(), summary: own.clone() });
        profiles.push(Profile::of_search(own.clone(), capacity, 1));
    }
    let unfinished = || sides.into_iter().filter(|side| side.is_unfinished);
    checks.extend(unfinished().map(|side| Problem::SideUnfinished { side: side.name.clone() }.into()));
    let allowances: Vec<Allowance> = allowances.iter().map(Allowance::for_searches).collect();
    let (of_a, of_b) = profiles.split_at(sides[0].searches.len());
    let comparison = Comparison::new([(&sides[0].name, of_a), (&sides[1].name, of_b)], None, &allowances);
    Ok(ComparisonSummary::new("compare", vec![comparison], arms, checks, &allowances, unfinished().next().is_some()))
}

impl Side {
    fn read(typed: &[PathBuf], observer: &dyn Observer) -> Result<Self> {
        let paths: Vec<PathBuf> = typed.iter().flat_map(|path| repeats(path)).collect();
        let name = match typed {
            [only] if only.exists() => only.display().to_string(),
            _ => format!("{} and {} more", paths[0].display(), paths.len() - 1),
        };
        let (mut side, mut seen) = (
            Self { name, cells: Vec::new(), has_series: false, searches: Vec::new(), is_unfinished: false },
            Vec::new(),
        );
        for path in &paths {
            let place = path.canonicalize().unwrap_or(path.clone());
            ensure!(
                !seen.contains(&place),
                "{} is given twice on one side, which would count as two repeats",
                path.display()
            );
            seen.push(place);
            side.add(path, observer)?;
        }
        Ok(side)
    }

    fn add(&mut self, path: &Path, observer: &dyn Observer) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let folder = gather(&[path.to_owned()], false, observer, |_| Folder::create(Some(scratch.path()), ""))?;
        match Saved::read(&folder)? {
            // Unlike repeats are warned of, not split up.
            Saved::Run(_) => self.add_run(
                path.display().to_string(),
                SavedRun::read(&folder, None, observer)?,
                self.cells.len() == 1,
            ),
            Saved::Series(manifest) => {
                self.has_series = true;
                self.is_unfinished |= !manifest.finished;
                if let Kind::Capacity(_) = manifest.kind {
                    let steps = folder.read_steps(&manifest, &Scoring::of(&manifest.settings), observer)?;
                    let search = SeriesSummary::new(&manifest, steps, manifest.settings.slo.as_ref());
                    self.searches.push((path.display().to_string(), search));
                }
                for step in manifest.steps.iter().filter(|step| manifest.finished || folder.has_part(&step.folder)) {
                    self.add_run(
                        path.join(&step.folder).display().to_string(),
                        folder.read_part(&step.folder, None, observer)?,
                        false,
                    );
                }
            }
            Saved::Ab(_) => bail!(
                "{0} is an A/B test; see it with `tokenlag report`, or name one arm, such as {0}/arm-1",
                path.display()
            ),
            Saved::Watch(_) => bail!("{} is a watch; only runs, sweeps and searches can be compared", path.display()),
        }
        Ok(())
    }

    fn add_run(&mut self, name: String, run: SavedRun, joins_any: bool) {
        let settings = &run.manifest.settings;
        let key = CellKey::of(settings);
        let place = self.cells.iter().position(|cell| joins_any || cell.key == key).unwrap_or_else(|| {
            self.cells.push(Cell { key, label: CellKey::label(settings), names: Vec::new(), runs: Vec::new() });
            self.cells.len() - 1
        });
        self.cells[place].names.push(name);
        self.cells[place].runs.push(run.into_profile(1));
    }
}

/// The results that one argument names: itself, a list joined by commas, or those in a folder unless they are shards.
fn repeats(path: &Path) -> Vec<PathBuf> {
    let is_shard = |path: &PathBuf| {
        Folder::open(path).and_then(|folder| folder.manifest()).is_ok_and(|run| run.settings.load.shard.is_some())
    };
    match (results_inside(path), path.to_str()) {
        (inside, _) if !inside.iter().all(is_shard) => inside,
        (_, Some(list)) if !path.exists() => list.split(',').map(PathBuf::from).collect(),
        _ => vec![path.to_owned()],
    }
}
