//! The requests of a run, as a pure and lazy function of its settings and of any rows that it is given.

pub mod asked;
mod blocks;
pub mod compose;
mod content;
mod context;
mod marker;
pub mod passages;
mod picture;
mod planned;
pub mod profile;
pub mod prompt;
mod random;
mod rows;
mod schedule;
pub mod server;
mod session;

pub use blocks::{Block, BlockIds, BlockMapping, DEFAULT_BLOCK_TOKENS};
pub use content::Content;
pub use marker::Marker;
pub use planned::{Phase, Planned};
pub use rows::{Row, RowSource, RowSources, Rows, estimate_tokens};
pub use session::{LaterTurn, Prompt, SessionProgress, Wait, pauses_s};

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::recent::RecentMap;
use crate::spec::class::Class;
use crate::spec::images::{IMAGE_SIDES, ImageSet, ImageSize};
use crate::spec::settings::{Load, Pace, Warmup};
use crate::spec::workload::{Prefix, Source, TooLong, Workload};
use crate::time::MAX_SECONDS;
use rows::RowCursor;
use schedule::Schedule;

/// Gives up on a workload of which nothing fits the context.
const MAX_SKIPS_IN_A_ROW: u32 = 10_000_000;
/// How many block ids are remembered, to tell which have been sent before.
const REMEMBERED_BLOCKS: usize = 1 << 20;

/// Planned requests in their order. An error says why the plan broke off.
pub type Requests = Box<dyn Iterator<Item = Result<Planned, String>> + Send>;

/// The requests of one phase. Each phase has its own random streams, so a warm-up never changes what is measured.
///
/// A closed loop that is limited only by time has no end here: its workers stop taking requests.
pub struct Plan {
    phase: Phase,
    pace: Pace,
    workload: Workload,
    schedule: Option<Schedule>,
    random: ChaCha8Rng,
    sources: RowSources,
    /// Each is opened when its first row is wanted.
    rows: Option<RowCursor>,
    class_rows: BTreeMap<u8, RowCursor>,
    seen_blocks: RecentMap<()>,
    next_index: u64,
    count: u64,
    until_s: f64,
    verifies: bool,
    marks_repeats: bool,
}

impl Plan {
    pub fn new(phase: Phase, load: &Load, workload: &Workload, sources: RowSources) -> Self {
        let stream = |purpose: u64| {
            let mut random = ChaCha8Rng::seed_from_u64(load.seed);
            random.set_stream(phase as u64 + 8 * purpose);
            random
        };
        let (count, until_s) = match (phase, load.warmup) {
            (Phase::Measured, _) => (load.requests, load.duration_s),
            (_, Warmup::Requests(count)) => (Some(count), None),
            (_, Warmup::Seconds(seconds)) => (None, Some(seconds)),
        };
        let schedule = match load.pace {
            Pace::Open { rate, arrival, ramp_to, .. } => {
                let ramp = ramp_to.zip(until_s).filter(|_| phase == Phase::Measured);
                let slope = ramp.map_or(0.0, |(to, seconds)| (to - rate) / seconds);
                Some(Schedule::new(rate, slope, arrival, stream(0)))
            }
            _ => None,
        };
        Self {
            phase,
            pace: load.pace,
            workload: workload.clone(),
            schedule,
            random: stream(1),
            sources,
            rows: None,
            class_rows: BTreeMap::new(),
            seen_blocks: RecentMap::new(REMEMBERED_BLOCKS),
            next_index: 0,
            count: count.unwrap_or(u64::MAX),
            until_s: until_s.unwrap_or(MAX_SECONDS),
            verifies: load.verifies,
            marks_repeats: load.marks_repeats,
        }
    }

    /// This host's requests. A shard draws the whole plan, so that its own are the same as in an unsharded run.
    pub fn own(phase: Phase, load: &Load, workload: &Workload, sources: RowSources) -> Requests {
        let shard = load.shard;
        let is_own = move |next: &Result<Planned, String>| {
            shard.zip(next.as_ref().ok()).is_none_or(|(shard, planned)| shard.takes(planned.index))
        };
        Box::new(Self::new(phase, load, workload, sources).filter(is_own))
    }

    /// When the measured phase starts, in seconds from the start of the run, if that is known beforehand.
    pub fn warmup_s(load: &Load, workload: &Workload, sources: RowSources) -> Option<f64> {
        match (load.warmup, load.pace) {
            (Warmup::Seconds(seconds), _) => Some(seconds),
            (_, Pace::Closed { .. }) => None,
            (Warmup::Requests(0), _) => Some(0.0),
            (Warmup::Requests(count), _) => {
                let one_longer = Load { warmup: Warmup::Requests(count + 1), ..load.clone() };
                Self::new(Phase::Warmup, &one_longer, workload, sources).map_while(Result::ok).last()?.at_s
            }
        }
    }

    /// The next row and its class. A dataset starts again at its end, as do sessions that keep no times of their own.
    fn next_row(&mut self) -> Option<Result<(Row, u8), String>> {
        let (first_row, repeats) = match &self.workload.source {
            Source::Synthetic { .. } => return self.next_of_class(),
            Source::Dataset { first_row, .. } if self.phase == Phase::Measured => (*first_row, true),
            _ => (0, self.workload.rows_to_end(self.pace).is_none()),
        };
        let (source, count) = (self.sources.own.as_ref()?, self.workload.usable_rows().unwrap_or(1));
        let open =
            || RowCursor::new(self.workload.usable(source, self.workload.source.replaced_output()), first_row, count);
        Some(self.rows.get_or_insert_with(open).next(repeats)?.map(|row| (row, 0)))
    }

    fn next_of_class(&mut self) -> Option<Result<(Row, u8), String>> {
        let (classes, random) = (self.workload.source.classes(), &mut self.random);
        let mut roll = random.random::<f64>() * classes.iter().map(|class| class.weight).sum::<f64>();
        let passes = |class: &&Class| {
            roll -= class.weight;
            roll >= 0.0
        };
        let place = classes.iter().take_while(passes).count().min(classes.len().checked_sub(1)?) as u8;
        let class = &classes[usize::from(place)];
        let row = if let Some((dataset, source)) = class.dataset.as_ref().zip(self.sources.of_classes.get(&place)) {
            let open = || {
                let usable = self.workload.usable(source, class.replaced_output());
                RowCursor::new(usable, dataset.first_row, self.workload.usable_in(&dataset.file))
            };
            let row = self.class_rows.entry(place).or_insert_with(open).next(true)?;
            row.map(|row| if dataset.replaces_output { row.with_output(class.output_tokens, random) } else { row })
        } else if let Some(inputs) = self.workload.inputs_of(class) {
            Ok(Row::of_inputs((0..inputs).map(|_| class.input_tokens.draw(random)).collect()))
        } else {
            let (input_tokens, output_tokens) = (class.input_tokens.draw(random), class.output_tokens.draw(random));
            Ok(Row { input_tokens, output_tokens, ..Row::default() })
        };
        Some(row.map(|row| (row, place)))
    }

    /// Applies the rule for requests that need more than the context. `None` skips the row.
    fn fit(&mut self, mut row: Row) -> Option<Row> {
        if self.workload.skips(self.workload.source.replaced_output())(&row) {
            return None;
        }
        if let Some(length) = self.workload.source.replaced_output() {
            let room =
                self.workload.context_under(TooLong::Skip).map_or(u32::MAX, |context| context - row.input_tokens);
            row = row.with_output(length, &mut self.random);
            row.output_tokens = row.output_tokens.min(room);
        }
        if let Some(context) = self.workload.context_under(TooLong::Clip) {
            if !row.input_lengths.is_empty() {
                return Some(Row::of_inputs(row.input_lengths.iter().map(|&tokens| tokens.min(context)).collect()));
            }
            (row.input_tokens, row.output_tokens) = context::clip(row.input_tokens, row.output_tokens, context);
            for turn in row.session.iter_mut().filter(|turn| matches!(turn.prompt, Prompt::Blocks { .. })) {
                (turn.input_tokens, turn.output_tokens) = context::clip(turn.input_tokens, turn.output_tokens, context);
            }
        }
        Some(row)
    }

    fn later_turns(&mut self, row: &mut Row, class: u8) -> Arc<[LaterTurn]> {
        let conversation = match self.workload.conversation {
            _ if self.phase != Phase::Measured || !row.input_lengths.is_empty() => return Arc::default(),
            None => return self.recorded_turns(row),
            Some(conversation) => conversation,
        };
        let class = self.workload.source.classes().get(usize::from(class));
        let random = &mut self.random;
        let mut written = row.later.take().map(Vec::into_iter);
        let turn = |number| {
            let (text, message_tokens, output_tokens) = match written.as_mut() {
                Some(written) => written.next().map(|(text, [message, reply])| (Some(text), message, reply))?,
                None => {
                    let length = conversation.turn_tokens.or(class.map(|class| class.input_tokens));
                    let message_tokens = length.map_or(row.input_tokens, |length| length.draw(random));
                    (None, message_tokens, class.map_or(row.output_tokens, |class| class.output_tokens.draw(random)))
                }
            };
            let think_s = conversation.think_time.draw_s(random);
            Some(LaterTurn::appended(number, think_s, text, [message_tokens, output_tokens]))
        };
        let mut later = (1..conversation.turns).map_while(turn).collect();
        self.workload.skip_long_turns(row, &mut later);
        later.into()
    }

    /// Call it after [`Self::shared`], so that the first turn's blocks count as sent.
    fn recorded_turns(&mut self, row: &mut Row) -> Arc<[LaterTurn]> {
        let (mapping, mut before) = (self.mapping(row), std::mem::take(&mut row.block_ids));
        for turn in &mut row.session {
            if let Pace::Trace { speed, .. } = self.pace {
                turn.speed_up(speed);
            }
            if let Prompt::Blocks { ids, cached_tokens } = &mut turn.prompt {
                let own = ids.ids();
                let known = own.iter().zip(&before).take_while(|(own, earlier)| own == earlier).count();
                let repeats = mapping.leading_repeats(&mut self.seen_blocks, &own, known);
                (ids.mapping, *cached_tokens, before) =
                    (mapping, mapping.tokens_in(repeats).min(turn.input_tokens), own);
            }
        }
        std::mem::take(&mut row.session).into()
    }

    /// A session that is sent again gets new words, or it would find all of itself in the cache.
    fn mapping(&self, row: &Row) -> BlockMapping {
        let file = self.workload.source.file();
        let tokens = file.and_then(|file| file.block_tokens).unwrap_or(DEFAULT_BLOCK_TOKENS);
        let scale = file.and_then(|file| file.replay.length_scale).unwrap_or(1.0);
        let scope =
            if row.has_local_ids { !self.next_index } else { self.rows.as_ref().map_or(0, |rows| rows.restarts) };
        BlockMapping { scope, tokens: f64::from(tokens) * scale }
    }

    /// The synthetic images of a request. A warm-up has one in place of a dataset's own images.
    fn images(&mut self, row: &Row, class: u8) -> ImageSet {
        let is_drawable = |size: ImageSize| IMAGE_SIDES.contains(&size.width) && IMAGE_SIDES.contains(&size.height);
        let given = row.given.as_ref().filter(|_| self.phase != Phase::Measured);
        let own = given.map(|given| given.images).filter(|own| own.size.is_some_and(is_drawable));
        let Some(images) = self.workload.images.as_ref().filter(|_| row.input_lengths.is_empty()) else {
            return own.map(|own| ImageSet { count: 1, ..own }).unwrap_or_default();
        };
        let of_class = self.workload.source.classes().get(usize::from(class)).and_then(|class| class.images);
        let count =
            of_class.or(images.count).map_or(row.images, |count| self.random.random_range(count.min..=count.max));
        let size = images.sizes[self.random.random_range(0..images.sizes.len())];
        ImageSet { count, size: (count > 0).then_some(size) }
    }

    /// The blocks that a prompt opens with, and how many of their tokens are meant to be cached.
    fn shared(&mut self, row: &Row) -> (Vec<Block>, u32) {
        let (blocks, cached) = match self.workload.prefix {
            Some(_) if row.given.is_some() || !row.input_lengths.is_empty() => (Vec::new(), 0),
            Some(Prefix { tokens, groups }) => {
                (vec![Block { id: self.random.random_range(0..groups).into(), tokens }], tokens)
            }
            // A warm-up must not put a trace's own blocks in the cache.
            None if self.phase != Phase::Measured => (Vec::new(), 0),
            None => {
                let (mapping, ids) = (self.mapping(row), &row.block_ids);
                (mapping.blocks(ids), mapping.tokens_in(mapping.leading_repeats(&mut self.seen_blocks, ids, 0)))
            }
        };
        (blocks, cached.min(row.input_tokens))
    }
}

impl Iterator for Plan {
    type Item = Result<Planned, String>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.next_index >= self.count {
            return None;
        }
        let mut skips = 0;
        let (mut row, class) = loop {
            match self.next_row()?.map(|(row, class)| (self.fit(row), class)) {
                Ok((Some(row), class)) => break (row, class),
                Ok(_) if skips < MAX_SKIPS_IN_A_ROW => skips += 1,
                Ok(_) => return Some(Err("every request is too long for the context, and so is skipped".to_owned())),
                Err(error) => return Some(Err(error)),
            }
        };
        let at_s = match self.pace {
            Pace::Trace { speed, .. } => Some(row.at_s / speed),
            _ => self.schedule.as_mut().map(Schedule::next_s),
        };
        if at_s.is_some_and(|at_s| at_s >= self.until_s) {
            self.count = 0;
            return None;
        }
        let ((shared, intended_cached_tokens), later_turns) = (self.shared(&row), self.later_turns(&mut row, class));
        let images = self.images(&row, class);
        self.next_index += 1;
        let planned = Planned {
            phase: self.phase,
            index: self.next_index - 1,
            at_s,
            class,
            input_tokens: row.input_tokens,
            output_tokens: row.output_tokens,
            input_lengths: row.input_lengths,
            images,
            output_is_cap: row.output_is_cap,
            intended_cached_tokens,
            shared,
            // A warm-up sends synthetic words in place of a dataset's, which would else be cached when measured.
            given: row.given.filter(|_| self.phase == Phase::Measured),
            turn: 0,
            most_turns: Some(self.workload.turns()).filter(|&turns| turns > 1).unwrap_or(0),
            later_turns,
            clips_at: self.workload.clips_turns_at(),
            // A warm-up is never shown a marker, so its own is one that no measured request has.
            marker: self.verifies.then(|| Marker::new(self.workload.salt ^ self.phase as u64, self.next_index - 1)),
            is_checkable: false,
            pass: if self.marks_repeats { row.pass } else { 0 },
        };
        Some(Ok(planned.with_check_if_chosen()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::length::Length;
    use crate::spec::settings::Arrival;

    fn plan(load: &Load, workload: &Workload) -> Vec<Planned> {
        Plan::new(Phase::Measured, load, workload, RowSources::default()).map(Result::unwrap).collect()
    }

    fn open(arrival: Arrival, seed: u64) -> Load {
        let pace = Pace::Open { rate: 10.0, arrival, ramp_to: None, max_concurrency: None };
        Load { requests: Some(20_000), seed, ..Load::at(pace) }
    }

    fn times(load: &Load) -> Vec<f64> {
        plan(load, &Workload::fixed(10, 5)).into_iter().map(|planned| planned.at_s.unwrap()).collect()
    }

    #[test]
    fn each_arrival_law_has_its_mean_and_spread() {
        for (arrival, spread) in [(Arrival::Constant, 0.0), (Arrival::Poisson, 1.0), (Arrival::Gamma(0.25), 2.0)] {
            let gaps: Vec<f64> = times(&open(arrival, 1)).windows(2).map(|pair| pair[1] - pair[0]).collect();
            let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
            let deviation = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / gaps.len() as f64).sqrt();
            assert!(
                (mean - 0.1).abs() < 0.004 && (deviation / mean - spread).abs() < 0.1,
                "{arrival:?}: {mean} {deviation}"
            );
        }
    }

    #[test]
    fn the_seed_alone_fixes_the_schedule() {
        let load = open(Arrival::Poisson, 1);
        assert_eq!(times(&load), times(&Load { warmup: Warmup::Requests(9), ..load.clone() }));
        assert_ne!(times(&load), times(&open(Arrival::Poisson, 2)));
    }

    #[test]
    fn a_duration_ends_the_schedule_and_warmup_comes_before_it() {
        let load = Load { duration_s: Some(3.0), warmup: Warmup::Requests(5), ..open(Arrival::Constant, 0) };
        assert_eq!((times(&load).len(), times(&load)[29]), (30, 2.9));
        assert_eq!(Plan::new(Phase::Warmup, &load, &Workload::fixed(10, 5), RowSources::default()).count(), 5);
        assert_eq!(Plan::warmup_s(&load, &Workload::fixed(10, 5), RowSources::default()), Some(0.5));
    }

    #[test]
    fn a_ramp_moves_the_rate_in_a_straight_line() {
        for (ramp_to, halves) in [(90.0, [150, 350]), (2.0, [40, 20])] {
            let pace =
                Pace::Open { rate: 10.0, arrival: Arrival::Constant, ramp_to: Some(ramp_to), max_concurrency: None };
            let times = times(&Load { pace, duration_s: Some(10.0), ..open(Arrival::Constant, 0) });
            assert_eq!([false, true].map(|late| times.iter().filter(|&&at_s| (at_s >= 5.0) == late).count()), halves);
        }
    }

    #[test]
    fn classes_come_by_weight_with_their_own_lengths_and_prefixes_by_group() {
        let class = |weight: f64, tokens| Class {
            weight,
            ..Class::new(String::new(), Length::Fixed(tokens), Length::Fixed(1))
        };
        let source = Source::Synthetic { classes: vec![class(3.0, 100), class(1.0, 900)] };
        let plan = plan(
            &open(Arrival::Poisson, 1),
            &Workload { source, prefix: Some(Prefix { tokens: 50, groups: 3 }), ..Workload::fixed(1, 1) },
        );
        assert!(plan.iter().all(|planned| planned.input_tokens == [100, 900][usize::from(planned.class)]
            && planned.intended_cached_tokens == 50));
        assert!((4800..5200).contains(&plan.iter().filter(|planned| planned.class == 1).count()));
        assert_eq!(plan.iter().map(|planned| planned.shared[0].id).collect::<std::collections::HashSet<_>>().len(), 3);
    }
}
