//! A plan in a few figures, to see what a file asks of a server before sending it.

use std::collections::BTreeMap;

use super::Planned;
use crate::text::{count, counted, percent};

#[derive(Default)]
pub struct Profile {
    requests: u64,
    sessions: u64,
    /// How many prompts, and how many replies, have each length.
    lengths: [BTreeMap<u32, u64>; 2],
    cached_tokens: u64,
    /// The latest whole second in which something started, how many did, and the most in any.
    second: (u64, u64),
    peak: u64,
}

impl Profile {
    /// First turns come in the order of their times.
    pub fn add(&mut self, planned: &Planned) {
        self.requests += 1;
        self.sessions += u64::from(planned.most_turns > 0 && planned.turn == 0);
        self.cached_tokens += u64::from(planned.intended_cached_tokens);
        for (lengths, tokens) in self.lengths.iter_mut().zip([planned.input_tokens, planned.output_tokens]) {
            *lengths.entry(tokens).or_default() += 1;
        }
        if let Some(at_s) = planned.at_s.filter(|_| planned.turn == 0) {
            self.second = (at_s as u64, if self.second.0 == at_s as u64 { self.second.1 + 1 } else { 1 });
            self.peak = self.peak.max(self.second.1);
        }
    }

    /// `unit` is what the load counts.
    pub fn describe(&self, unit: &str) -> String {
        let total =
            |lengths: &BTreeMap<u32, u64>| lengths.iter().map(|(&tokens, times)| u64::from(tokens) * times).sum();
        let [input, output]: [u64; 2] = self.lengths.each_ref().map(total);
        let [prompts, replies] = self.lengths.each_ref().map(|lengths| {
            let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| count(self.percentile(lengths, share).into()));
            format!("P50 {p50}, P99 {p99}, most {most}")
        });
        let sessions = if self.sessions > 0 { format!(" in {}", counted(self.sessions, unit)) } else { String::new() };
        let peak = (self.peak > 0).then(|| format!("Peak rate: {} in one second.", counted(self.peak, unit)));
        let lines = [
            Some(format!("Profile: {}{sessions}.", counted(self.requests, "request"))),
            Some(format!("Prompt tokens: {prompts}. Output tokens: {replies}.")),
            peak,
            Some(format!("Reusable prefix: {}.", percent(self.cached_tokens as f64 / input.max(1) as f64))),
            Some(format!("Total tokens: {} in and {} out.", count(input), count(output))),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn percentile(&self, lengths: &BTreeMap<u32, u64>, share: f64) -> u32 {
        let (rank, mut seen) = ((share * self.requests as f64).ceil() as u64, 0);
        let reaches = |(_, times): &(&u32, &u64)| {
            seen += **times;
            seen >= rank
        };
        lengths.iter().find(reaches).map_or(0, |(tokens, _)| *tokens)
    }
}
