//! Chooses the command that follows each kind of result. None holds a secret.

use std::path::Path;

use tokenlag_analysis::studies::compare::ComparisonSummary;
use tokenlag_analysis::studies::series::{Axis, SeriesSummary};
use tokenlag_core::plan::server::Server;
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_core::text::three_digits;
use tokenlag_engine::RunSpec;
use tokenlag_engine::spec::{JudgingSpec, TargetSpec};
use tokenlag_engine::store::SavedRun;
use tokenlag_model::headroom::HeadroomSummary;
use tokenlag_model::prediction::{FitSummary, Prediction};
use tokenlag_model::tune::TuneSummary;
use tokenlag_report::words::next::{Next, Purpose};

/// An example of a fleet's load is this many times one server's capacity.
const FLEET_TIMES: f64 = 10.0;

pub fn share(folder: &Path) -> Next {
    Next::new(
        Purpose::Share,
        RunSpec::default().command_line(&["report", &folder.to_string_lossy(), "--format", "markdown"]),
    )
}

pub fn measure_server() -> Next {
    Next::new(Purpose::MeasureServer, "tokenlag run localhost:8000".to_owned())
}

/// One with more than a host and a port may hold a key. It is then shown as `server` has it, or as a placeholder.
fn shown_url<'a>(url: &'a str, server: Option<&'a Server>) -> &'a str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/').trim_end_matches("/v1");
    if rest.contains(['/', '@', '?', '#']) { server.map_or("URL", |server| &server.url) } else { url }
}

fn unused_folder(name: &str) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    names.find(|name| !Path::new(name).exists()).unwrap_or_default()
}

fn judging_or_example(spec: &RunSpec, is_streamed: bool) -> JudgingSpec {
    let example = || {
        let limits: &[_] = if is_streamed {
            &[(SloMetric::Ttft, 1000.0), (SloMetric::Tpot, 50.0)]
        } else {
            &[(SloMetric::E2e, 1000.0)]
        };
        let mut slo = Slo::unlimited();
        limits.iter().for_each(|&(metric, ms)| slo.set(metric, ms));
        slo
    };
    JudgingSpec { slo: Some(spec.judging.slo.clone().unwrap_or_else(example)), ..spec.judging.clone() }
}

/// Another command for the server and the workload of `spec`. `words` open it, and `server` has its model's safe name.
fn on_server(purpose: Purpose, words: &[&str], spec: &RunSpec, server: Option<&Server>, judging: JudgingSpec) -> Next {
    let TargetSpec { api, stream, insecure, max_total_tokens, ref api_key_env, ref ca_cert, .. } = spec.target;
    let model = spec.target.model.as_ref().and(server).map(|server| server.model.clone());
    let (api_key_env, ca_cert) = (api_key_env.clone(), ca_cert.clone());
    let target =
        TargetSpec { model, api, stream, insecure, max_total_tokens, api_key_env, ca_cert, ..TargetSpec::default() };
    let mut own = RunSpec { target, workload: spec.workload.clone(), judging, ..RunSpec::default() };
    own.workload.input_tokens.truncate(1);
    own.workload.output_tokens.truncate(1);
    let urls = spec.target.urls.iter().map(|url| shown_url(url, server.filter(|_| spec.target.urls.len() == 1)));
    let command =
        own.command_line(&Vec::from_iter(words[..1].iter().copied().chain(urls).chain(words[1..].iter().copied())));
    let omits_secret_flags =
        spec.target.api_key.is_some() || !spec.target.headers.is_empty() || spec.target.extra_body.is_some();
    Next { omits_secret_flags, ..Next::new(purpose, command) }
}

fn measure_capacity(spec: &RunSpec, server: Option<&Server>, is_streamed: bool) -> Next {
    let purpose = Purpose::MeasureCapacity(spec.judging.slo.is_some());
    on_server(purpose, &["capacity"], spec, server, judging_or_example(spec, is_streamed))
}

fn test_this_machine() -> Next {
    Next::new(Purpose::TestThisMachine, "tokenlag selftest".to_owned())
}

pub fn after_run(SavedRun { summary, .. }: &SavedRun, spec: &RunSpec, folder: &Path) -> Next {
    let is_usable = summary.all.requests.ok > 0 && !summary.has_wrong_replies() && summary.shard.is_none();
    match summary.slo {
        _ if !summary.valid => test_this_machine(),
        _ if !is_usable => share(folder),
        Some(_) => measure_capacity(spec, summary.servers.first(), summary.stream),
        None => on_server(Purpose::VaryLoad, &["sweep"], spec, summary.servers.first(), JudgingSpec::default()),
    }
}

pub fn after_series(series: &SeriesSummary, spec: &RunSpec, folder: &Path) -> Next {
    let first = series.steps.first().map(|step| &step.summary).filter(|_| series.requests.ok > 0 && !series.partial);
    match (&series.capacity, first) {
        _ if !series.valid => test_this_machine(),
        (None, Some(first)) => measure_capacity(spec, first.servers.first(), first.stream),
        (Some(found), _)
            if found.over == Axis::Rate
                && found.target_rate.is_none()
                && let Some(rate) = found.estimate =>
        {
            let mut own = RunSpec::default();
            own.study.target_rate = Some(three_digits(FLEET_TIMES * rate).ceil());
            Next::new(Purpose::SizeFleet, own.command_line(&["report", &folder.to_string_lossy()]))
        }
        _ => share(folder),
    }
}

pub fn after_fit(fit: &FitSummary, spec: &RunSpec, folder: &Path, has_probed: bool) -> Next {
    let own = RunSpec { judging: judging_or_example(spec, true), ..RunSpec::default() };
    match (fit.describes, has_probed) {
        (true, _) => Next::new(
            Purpose::PredictCapacity(spec.judging.slo.is_some()),
            own.command_line(&["predict", &folder.to_string_lossy()]),
        ),
        (false, true) => measure_capacity(spec, Some(&fit.model.server), true),
        (false, false) => share(folder),
    }
}

pub fn after_prediction(prediction: &Prediction, spec: &RunSpec, fit: &Path) -> Next {
    let (fit, mut own) = (&*fit.to_string_lossy(), RunSpec { output: Default::default(), ..spec.clone() });
    let judging = RunSpec { judging: judging_or_example(spec, true), ..RunSpec::default() };
    let url = Some(prediction.server.url.as_str()).filter(|url| url.starts_with("http")).unwrap_or("URL");
    let check =
        prediction.size.as_ref().filter(|size| !size.is_confirmed).and_then(|size| size.replicas_check.as_ref());
    let capacity = prediction.capacity.as_ref().filter(|found| !found.is_unbounded);
    if let Some(run) = check {
        let [check, confirmed] = ["check", "confirmed"].map(unused_folder);
        let refit = RunSpec::default().command_line(&["fit", fit, &check, "--out", &confirmed]);
        let commands = vec![format!("{run} --out {check}"), refit, own.command_line(&["predict", &confirmed])];
        return Next { purpose: Purpose::ConfirmCount, commands, omits_secret_flags: false };
    }
    if let Some((over, load)) = capacity.and_then(|found| Some((found.over, found.estimate?))) {
        let load = three_digits(FLEET_TIMES * load).ceil();
        match over {
            Axis::Rate => own.load.rates = vec![load],
            Axis::Concurrency => own.load.concurrency = vec![load as u32],
            Axis::Speed => own.load.speeds = vec![1.0],
        }
        own.study.over = None;
        return Next::new(Purpose::SizeFleet, own.command_line(&["predict", fit]));
    }
    let (has_slo, own) = (spec.judging.slo.is_some(), RunSpec { workload: own.workload, ..judging.clone() });
    match (prediction.describes, has_slo) {
        (true, true) => Next::new(Purpose::WatchHeadroom, judging.command_line(&["headroom", url, "--fit", fit])),
        (true, false) => Next::new(Purpose::PredictCapacity(false), own.command_line(&["predict", fit])),
        (false, _) => Next::new(Purpose::MeasureCapacity(has_slo), own.command_line(&["capacity", url])),
    }
}

pub fn after_headroom(headroom: &HeadroomSummary, spec: &RunSpec, folder: &Path) -> Next {
    if headroom.is_history || spec.output.listen.is_some() {
        return share(folder);
    }
    let fit = spec.study.fit.as_ref().map(|fit| fit.to_string_lossy());
    let words =
        Vec::from_iter(["headroom", "--listen", "9464"].into_iter().chain(fit.iter().flat_map(|fit| ["--fit", fit])));
    on_server(Purpose::WatchHeadroom, &words, spec, Some(&headroom.server), spec.judging.clone())
}

pub fn after_tuning(tuning: &TuneSummary, folder: &Path) -> Next {
    tuning.best.as_ref().map_or_else(|| share(folder), |best| Next::new(Purpose::ServeBest, best.command.clone()))
}

/// `sides` are the command's own words for them.
pub fn after_comparison(comparison: &ComparisonSummary, spec: &RunSpec, sides: &[&str]) -> Next {
    let is_of_latency = comparison.rankings.is_empty() || comparison.sides.len() == 2 && !comparison.arms.is_empty();
    let (purpose, flag) = match comparison.gate {
        None if is_of_latency => (Purpose::SetGate, ["--max-regression", "e2e.p50=10%,failures=1%"]),
        _ => (Purpose::Share, ["--format", "markdown"]),
    };
    let own = RunSpec { judging: spec.judging.clone(), hardware: spec.hardware, ..RunSpec::default() };
    Next::new(purpose, own.command_line(&[&["compare"], sides, &flag].concat()))
}
