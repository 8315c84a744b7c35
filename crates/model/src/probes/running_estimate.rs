//! A rough idea of the server from the probes so far: just enough to size the next one.

use std::collections::BTreeMap;

use crate::scheduler::Curve;
use tokenlag_core::analysis::steps::Stream;
use tokenlag_core::plan::Planned;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::stats::{median, sorted};

use super::shapes::SHORT_TOKENS;

const SHORTEST_STEP_S: f64 = 0.001;

#[derive(Default)]
pub struct RunningEstimate {
    /// The quickest TTFT of a lone prompt of each length.
    lone_ttft_s: BTreeMap<u32, f64>,
    /// The usual time a token after short prompts, by the most streams of its probe.
    token_s: BTreeMap<u32, f64>,
    /// What each token of context adds to a step.
    context_s: f64,
    pub most_streams: u32,
    /// The most context that streams held at once.
    pub most_context: u64,
}

/// What one probe showed.
pub struct Outcomes {
    pub most_streams: u32,
    pub has_failed: bool,
    /// Whether a request was given up, which the server may still be working on.
    pub has_left_work: bool,
    /// Whether some request got its first token only after another's last.
    pub has_queued: bool,
}

impl RunningEstimate {
    pub fn add(&mut self, records: &[Record]) -> Outcomes {
        let streams: Vec<Stream> = records.iter().filter_map(Stream::of).collect();
        let under_way = |at_s: f64| streams.iter().filter(move |s| s.first_s() <= at_s && at_s <= s.last_s());
        let firsts = || streams.iter().map(Stream::first_s);
        let most_streams = firsts().map(|at_s| under_way(at_s).count() as u32).max().unwrap_or(0);
        let shared = records.iter().map(|record| record.intended_cached_tokens).max().unwrap_or(0);
        let context = |at_s| under_way(at_s).map(|stream| u64::from(stream.prompt_tokens.saturating_sub(shared))).sum();
        let most_context: u64 = firsts().map(context).max().unwrap_or(0);
        self.most_streams = self.most_streams.max(most_streams);
        let gaps = sorted(streams.iter().flat_map(Stream::gaps_s).collect());
        let tokens = median(streams.iter().filter_map(Stream::tokens_per_step)).unwrap_or(1.0);
        match median(gaps).map(|gap_s| gap_s / tokens) {
            Some(token_s) if streams.iter().all(|stream| stream.prompt_tokens <= 2 * SHORT_TOKENS) => {
                self.token_s.entry(most_streams).or_insert(token_s);
            }
            Some(token_s) if most_context >= self.most_context / 2 => {
                self.context_s = (token_s - self.token_s(most_streams)).max(0.0) / most_context.max(1) as f64;
            }
            _ => {}
        }
        self.most_context = self.most_context.max(most_context);
        if let ([record], [stream]) = (records, &streams[..])
            && record.intended_cached_tokens == 0
        {
            let seconds = record.ttft_ms.unwrap_or(0.0) / 1e3;
            let quickest_s = self.lone_ttft_s.entry(stream.prompt_tokens).or_insert(seconds);
            *quickest_s = quickest_s.min(seconds);
        }
        let has_failed = records.iter().any(|record| record.outcome != Outcome::Ok);
        let has_left_work =
            records.iter().any(|record| matches!(record.outcome, Outcome::Cancelled | Outcome::Timeout));
        Outcomes { most_streams, has_failed, has_left_work, has_queued: (most_streams as usize) < streams.len() }
    }

    /// Whether a short lone request took about as long as it does on an idle server.
    pub fn looks_idle(&self, record: &Record) -> bool {
        let ttft_s = self.lone_ttft_s.first_key_value().map_or(0.0, |(_, seconds)| *seconds);
        let idle_s = ttft_s + f64::from(record.output_tokens.unwrap_or(0)) * self.token_s(1);
        record.outcome == Outcome::Ok && record.e2e_ms < Some(1.5e3 * idle_s)
    }

    /// For a prompt on its own, without the part that every request pays.
    pub fn prefill_s(&self, tokens: u32) -> f64 {
        let quickest_s = self.lone_ttft_s.values().copied().fold(f64::INFINITY, f64::min);
        let Some((&longest, &longest_s)) = self.lone_ttft_s.last_key_value() else { return 0.0 };
        let share = f64::from(tokens) / f64::from(longest);
        let own_s = if self.lone_ttft_s.len() > 1 { longest_s - 0.8 * quickest_s } else { longest_s };
        own_s * share * share.max(1.0).sqrt()
    }

    /// Beyond the streams that were seen, it goes on rising as it did.
    pub fn token_s(&self, streams: u32) -> f64 {
        let mut slowest_s = SHORTEST_STEP_S;
        let rising = self.token_s.iter().map(|(&streams, &seconds)| {
            slowest_s = slowest_s.max(seconds);
            [f64::from(streams), slowest_s]
        });
        Curve(rising.collect()).at(streams.into()).max(SHORTEST_STEP_S)
    }

    /// About how long the server is busy with `requests`, if it takes up to `streams` of them at once.
    pub fn busy_s(&self, requests: &[Planned], streams: u32) -> f64 {
        let streams = streams.min(requests.len() as u32).max(1);
        let fresh = |planned: &Planned| planned.input_tokens.saturating_sub(planned.intended_cached_tokens);
        let prefill_s: f64 = requests.iter().map(|planned| self.prefill_s(fresh(planned))).sum();
        let outputs = || requests.iter().map(|planned| f64::from(planned.output_tokens));
        let together_s = outputs().sum::<f64>() * self.token_s(streams) / f64::from(streams);
        let context_reads = |planned: &Planned| f64::from(planned.output_tokens) * f64::from(fresh(planned));
        let context_s = self.context_s * requests.iter().map(context_reads).sum::<f64>();
        prefill_s + context_s + together_s.max(outputs().fold(0.0, f64::max) * self.token_s(1))
    }
}
