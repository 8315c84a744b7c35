//! The capacity search against simulated servers, on a simulated clock. Run with `--nocapture` to see the figures.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_core::analysis::verdict::Verdict;
use tokenlag_core::plan::{Phase, Plan};
use tokenlag_core::spec::settings::{Arrival, Load, Pace};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::studies::search::{Conclusion, TrialResult, bracket};
use tokenlag_core::time::{from_s, to_ms, to_s};
use tokenlag_engine::backend::{Backend, Simulated};
use tokenlag_engine::store::Destination;
use tokenlag_sim::model::{Hardware, Job, Speed, Token};

use crate::harness::{engine, spec};

const PROMPT_TOKENS: u32 = 200;
const OUTPUT_TOKENS: u32 = 8;

struct Server {
    hardware: Hardware,
    slo: Slo,
}

impl Server {
    /// Prefill and decode take about equal time when the batch is full, at which point it serves `rate`.
    fn saturating_at(rate: f64, max_batch: usize) -> Hardware {
        let step_s = max_batch as f64 / rate / 2.0 / f64::from(OUTPUT_TOKENS);
        let prefill_tokens_per_s = 2.0 * rate * f64::from(PROMPT_TOKENS);
        Hardware { max_batch, prefill_tokens_per_s, memory_bytes_per_s: 16e9 / step_s, ..Hardware::default() }
    }

    /// Limits of so many times what a lone request sees.
    fn new(hardware: Hardware, ttft_times: f64, tpot_times: f64, percentile: f64) -> Self {
        let step_ms = hardware.weight_bytes / hardware.memory_bytes_per_s * 1e3;
        let ttft_ms = step_ms + f64::from(PROMPT_TOKENS) / hardware.prefill_tokens_per_s * 1e3;
        let slo = Slo::parse(&format!("ttft={}ms,tpot={}ms", ttft_ms * ttft_times, step_ms * tpot_times)).unwrap();
        Self { hardware, slo: Slo { percentile, ..slo } }
    }

    /// The truth, from far more Poisson arrivals than any trial has. It asks the model itself, and not the engine.
    fn meets_slo(&self, rate: f64, requests: f64) -> bool {
        let pace = Pace::Open { rate, arrival: Arrival::Poisson, ramp_to: None, max_concurrency: None };
        let load = Load { requests: Some(requests as u64), seed: u64::MAX, ..Load::at(pace) };
        let plan = Plan::new(Phase::Measured, &load, &Workload::fixed(PROMPT_TOKENS, OUTPUT_TOKENS), None);
        let arrivals: Vec<_> = plan.map(|planned| from_s(planned.unwrap().at_s.unwrap())).collect();
        let mut model = Speed::Batching(self.hardware).model();
        let mut firsts = vec![0; arrivals.len()];
        let mut misses = [0.0; 2];
        let mut submitted = 0;
        while misses.iter().all(|&misses| misses <= self.slo.allowed_misses() * requests) {
            match (arrivals.get(submitted), model.next_event()) {
                (Some(&at), event) if event.is_none_or(|event| at <= event) => {
                    let id = submitted as u64;
                    model.submit(
                        Job { id, prompt_tokens: PROMPT_TOKENS, output_tokens: OUTPUT_TOKENS, ..Job::default() },
                        at,
                    );
                    submitted += 1;
                }
                (_, None) => return true,
                _ => model.advance(&mut |token: Token| {
                    let job = token.job as usize;
                    if token.number == 1 {
                        firsts[job] = token.at;
                        misses[0] += f64::from(to_ms(token.at - arrivals[job]) > self.slo.limits[0].limit_ms);
                    } else if token.number == OUTPUT_TOKENS {
                        let tpot_ms = to_ms(token.at - firsts[job]) / f64::from(OUTPUT_TOKENS - 1);
                        misses[1] += f64::from(tpot_ms > self.slo.limits[1].limit_ms);
                    }
                }),
            }
        }
        false
    }

    fn true_capacity(&self, near: f64, requests: f64) -> f64 {
        let (mut low, mut high) = (near / 1.1, near * 1.5);
        for _ in 0..6 {
            let middle = (low * high).sqrt();
            *if self.meets_slo(middle, requests) { &mut low } else { &mut high } = middle;
        }
        (low * high).sqrt()
    }

    /// The trials, how the search ended, and how long it took.
    fn search(&self, keys: &str, budget_s: f64) -> (Vec<TrialResult>, Conclusion, f64) {
        let mut spec = spec(&format!("{keys} input-tokens={PROMPT_TOKENS} output-tokens={OUTPUT_TOKENS} timeout=1w"));
        spec.judging.slo = Some(self.slo.clone());
        spec.study.budget_s = Some(budget_s);
        let backend = Simulated::at(Speed::Batching(self.hardware));
        let summary = engine(&backend).capacity(&spec, Destination::Nowhere).unwrap().result;
        assert!(summary.valid, "{:?}", summary.checks);
        let results = summary.steps.iter().filter_map(|step| step.entry.finding).collect();
        (results, summary.capacity.unwrap().conclusion.unwrap(), to_s(backend.now()))
    }
}

/// Searches `count` random servers, each with the time that `requests` take at its saturation rate.
fn trials(count: u64, requests: f64, truth_requests: f64) {
    let (mut ratios, mut right_passes, mut right_failures, mut bracketed) = (Vec::new(), 0, 0, 0);
    for seed in 0..count {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let rate = 0.4 * 1000_f64.powf(random.random());
        let hardware = Server::saturating_at(rate, 1 << random.random_range(0..7));
        let percentile = [90.0, 95.0, 99.0][seed as usize % 3];
        let server = Server::new(hardware, random.random_range(4.0..30.0), random.random_range(2.5..8.0), percentile);
        let (results, conclusion, _) = server.search(&format!("seed={seed}"), requests / rate);
        let (Some(passed), failed) = bracket(&results) else {
            ratios.push(0.0);
            continue;
        };
        let truth = server.true_capacity(passed, truth_requests);
        ratios.push(passed / truth);
        right_passes += u64::from(passed <= truth);
        right_failures += u64::from(failed.is_none_or(|failed| failed > truth));
        bracketed += u64::from(conclusion == Conclusion::Bracketed);
    }
    ratios.sort_by(f64::total_cmp);
    let found = ratios.iter().filter(|&&ratio| ratio > 0.0).count() as u64;
    let [tenth, median] = [10, 2].map(|part| ratios[ratios.len() / part]);
    println!(
        "{count} servers, budget of {requests} requests: {found} found a passing rate, {right_passes} rightly; {right_failures} failing rates \
         were right; {bracketed} ended within 5%; passing over true rate: median {median:.3}, tenth percentile {tenth:.3}"
    );
    assert!(
        found * 100 >= count * 95
            && right_passes * 100 >= found * 95
            && right_failures * 100 >= found * 90
            && median >= 0.9
    );
}

#[test]
fn the_passing_rate_is_right_and_near_the_truth_on_a_hundred_servers() {
    trials(100, 150_000.0, 60_000.0);
}

#[test]
#[ignore = "shows how the bracket narrows with the budget, in about a quarter of an hour"]
fn at_length() {
    for requests in [30_000.0, 150_000.0, 1_000_000.0] {
        trials(200, requests, 400_000.0);
    }
}

#[test]
fn a_lax_slo_is_bracketed_at_saturation_at_any_scale_and_a_growing_backlog_never_passes() {
    for rate in [0.4, 40.0, 400.0] {
        let server = Server::new(Server::saturating_at(rate, 1), 1e5, 1e5, 99.0);
        let (results, conclusion, _) = server.search("arrival=constant", 100_000.0 / rate);
        let (passed, failed) = bracket(&results);
        assert!(conclusion == Conclusion::Bracketed && passed <= Some(rate) && failed >= Some(rate), "{results:?}");
    }
}

#[test]
fn thirty_second_requests_get_trials_long_enough_to_fill_the_server() {
    let hardware = Hardware { memory_bytes_per_s: 16e9 / 3.75, ..Hardware::default() };
    let (results, ..) = Server::new(hardware, 1e3, 1e3, 90.0).search("", 100_000.0);
    let passes: Vec<_> = results.iter().filter(|found| found.verdict == Verdict::Pass).collect();
    assert!(!passes.is_empty() && passes.iter().all(|found| found.seconds > 180.0), "{results:?}");
}

#[test]
fn a_hopeless_trial_stops_early_and_a_close_one_runs_long() {
    let server = Server::new(Server::saturating_at(10.0, 4), 10.0, 10.0, 99.0);
    let (results, ..) = server.search("rate=20", 50_000.0);
    let passes: Vec<_> = results.iter().filter(|found| found.verdict == Verdict::Pass).collect();
    let (hopeless, easy, close) = (results[0], passes[0], passes[passes.len() - 1]);
    assert!(hopeless.load == 20.0 && hopeless.requests < 200 && close.requests > 2 * easy.requests, "{results:?}");
}

/// `cargo test` says how long it took in real time.
#[test]
fn a_search_with_the_usual_budget_brackets_the_truth() {
    let server = Server::new(Server::saturating_at(40.0, 16), 10.0, 4.0, 90.0);
    let (results, _, spent_s) = server.search("", 900.0);
    let (passed, failed) = bracket(&results);
    let truth = server.true_capacity(passed.unwrap(), 50_000.0);
    let requests: u64 = results.iter().map(|found| found.requests).sum();
    println!(
        "{passed:?} passed and {failed:?} failed for a truth of {truth:.1}, after {requests} requests in {spent_s:.0} s"
    );
    assert!(passed <= Some(truth) && failed > Some(truth) && (600.0..=901.0).contains(&spent_s), "{results:?}");
}

#[test]
fn a_search_over_concurrency_ends_on_neighbouring_counts() {
    let hardware = Server::saturating_at(10.0, 1);
    let server = Server { hardware, slo: Slo::parse("e2e=1250ms").unwrap() };
    let (results, conclusion, _) = server.search("over=concurrency", 3600.0);
    assert_eq!((bracket(&results), conclusion), ((Some(12.0), Some(13.0)), Conclusion::Bracketed));
}

#[test]
fn an_impossible_slo_and_a_short_budget_each_say_so() {
    let hardware = Server::saturating_at(0.4, 4);
    let (results, conclusion, _) = Server::new(hardware, 0.5, 10.0, 99.0).search("", 3600.0);
    assert_eq!((conclusion, results.len()), (Conclusion::NoLoadPasses, 1));
    let (results, conclusion, spent_s) = Server::new(hardware, 10.0, 10.0, 99.0).search("", 600.0);
    assert!(conclusion == Conclusion::BudgetSpent && bracket(&results).0.is_none() && spent_s <= 601.0);
}
