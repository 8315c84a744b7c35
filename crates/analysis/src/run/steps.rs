//! Recovers an engine's steps. A step sends a token to every decoding stream, so its chunks arrive together.

use tokenlag_core::record::Record;

use crate::stats::{median, percentile};

/// Chunks of one stream are one delivery if they are within this share of its mean gap, kept within these seconds.
const SAME_DELIVERY: (f64, [f64; 2]) = (0.1, [0.000_05, 0.001]);

/// The output of one request.
#[derive(Clone)]
pub struct Stream {
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// When each delivery came. There is at least one.
    pub times_s: Vec<f64>,
    /// How many tokens had come by then.
    pub tokens: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EngineStep {
    pub end_s: f64,
    /// The streams that got a token other than their first.
    pub streams: u32,
    /// Their prompts, and their replies so far.
    pub context: f64,
    pub first_tokens: u32,
    /// Whether every stream that was under way got a token.
    pub is_whole: bool,
}

impl Stream {
    /// `None` if nothing was streamed.
    pub fn of(record: &Record) -> Option<Self> {
        let (first_s, gaps) = (record.first_s.filter(|_| record.ttft_ms.is_some())?, &record.gaps_ms);
        let (share, [least_s, most_s]) = SAME_DELIVERY;
        let mean_s = gaps.iter().map(|&gap| f64::from(gap) / 1e3).sum::<f64>() / gaps.len().max(1) as f64;
        let prompt_tokens = record.input_tokens.or(record.asked_input_tokens).unwrap_or(1);
        let output_tokens = record.output_tokens.unwrap_or(0).max(gaps.len() as u32 + 1);
        let (mut at_s, mut times_s, mut tokens) = (first_s, Vec::new(), Vec::new());
        let gaps_s = [0.0].into_iter().chain(gaps.iter().map(|&gap| f64::from(gap).max(0.0) / 1e3));
        for (gap_s, so_far) in gaps_s.zip(running_tokens(record, output_tokens)) {
            at_s += gap_s;
            match tokens.last_mut().filter(|_| gap_s <= (mean_s * share).clamp(least_s, most_s)) {
                Some(same_delivery) => *same_delivery = so_far,
                None => {
                    times_s.push(at_s);
                    tokens.push(so_far);
                }
            }
        }
        Some(Self { prompt_tokens, output_tokens, times_s, tokens })
    }

    pub fn first_s(&self) -> f64 {
        self.times_s[0]
    }

    pub fn last_s(&self) -> f64 {
        self.times_s[self.times_s.len() - 1]
    }

    pub fn gaps_s(&self) -> impl Iterator<Item = f64> {
        self.times_s.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// The mean of the gaps that overlap a span, if it was under way for all of that.
    pub fn pace_within(&self, [from_s, to_s]: [f64; 2]) -> Option<f64> {
        let before = self.times_s.partition_point(|&at_s| at_s <= from_s).checked_sub(1)?;
        let after = self.times_s.partition_point(|&at_s| at_s < to_s).max(before + 1);
        Some((self.times_s.get(after)? - self.times_s[before]) / (after - before) as f64)
    }

    /// `None` for a single delivery.
    pub fn tokens_per_step(&self) -> Option<f64> {
        (self.times_s.len() > 1).then(|| f64::from(self.output_tokens - 1) / (self.times_s.len() - 1) as f64)
    }
}

/// The tokens so far at each chunk. With no running count they are shared out evenly, except that a last chunk which
/// came early gets fewer, as the remainder of a stream interval would.
fn running_tokens(record: &Record, output_tokens: u32) -> Vec<f32> {
    let (gaps, counts) = (&record.gaps_ms, &record.chunk_tokens);
    if !counts.is_empty() {
        let each = counts.iter().chain(std::iter::repeat(&1)).take(gaps.len() + 1);
        let add = |sum: &mut u32, tokens: &u32| {
            *sum = sum.saturating_add(*tokens).min(output_tokens);
            Some(*sum as f32)
        };
        return each.scan(0, add).collect();
    }
    let (later, count) = ((output_tokens - 1) as f32, gaps.len() as f32);
    let recent = gaps.iter().rev().skip(1).take(5).map(|&gap| f64::from(gap));
    let last_share = gaps.last().zip(median(recent)).map_or(1.0, |(last, usual)| (last / usual as f32).min(1.0));
    let each = if later >= 2.0 * count { later / (count - 1.0 + last_share.max(0.0)) } else { later / count };
    (0..=gaps.len()).map(|place| (1.0 + place as f32 * each.min(later)).min(later + 1.0)).collect()
}

/// A step ends where a stream gets its next token, or where none gets any for half of a quick step.
pub fn steps(streams: &[Stream]) -> Vec<EngineStep> {
    let quick_s = percentile(streams.iter().flat_map(Stream::gaps_s), 0.05).unwrap_or(0.0);
    let mut chunks = Vec::new();
    for (owner, stream) in streams.iter().enumerate() {
        chunks.extend(stream.times_s.iter().enumerate().map(|(place, &at_s)| (at_s, owner, place)));
    }
    chunks.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut steps: Vec<EngineStep> = Vec::new();
    let mut latest_step = vec![0; streams.len()];
    let (mut previous_s, mut under_way, mut expected) = (f64::NEG_INFINITY, 0, 0);
    for (at_s, owner, place) in chunks {
        if at_s - previous_s > quick_s / 2.0 || latest_step[owner] == steps.len() {
            steps.push(EngineStep { end_s: at_s, ..EngineStep::default() });
            expected = under_way;
        }
        (previous_s, latest_step[owner]) = (at_s, steps.len());
        let (stream, step) = (&streams[owner], &mut steps[latest_step[owner] - 1]);
        if place == 0 {
            step.first_tokens += 1;
            under_way += 1;
        } else {
            step.streams += 1;
            step.context += f64::from(stream.prompt_tokens) + place as f64 * stream.tokens_per_step().unwrap_or(1.0);
        }
        under_way -= u32::from(place + 1 == stream.times_s.len());
        step.is_whole = step.streams == expected;
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(first_s: f64, gaps_ms: &[f32]) -> Stream {
        let (ttft_ms, input_tokens) = (Some(1.0), Some(100));
        let record =
            Record { first_s: Some(first_s), gaps_ms: gaps_ms.into(), ttft_ms, input_tokens, ..Record::default() };
        Stream::of(&record).unwrap()
    }

    #[test]
    fn chunks_that_arrive_together_are_one_step() {
        let found = steps(&[stream(1.0, &[10.0, 50.0, 10.0, 10.0]), stream(1.0601, &[10.0])]);
        let counts: Vec<_> = found.iter().map(|step| (step.streams, step.first_tokens, step.context)).collect();
        assert_eq!(counts, [(0, 1, 0.0), (1, 0, 101.0), (1, 1, 102.0), (2, 0, 204.0), (1, 0, 104.0)]);
        assert!(found.iter().all(|step| step.is_whole));
    }

    #[test]
    fn each_delivery_has_its_tokens_by_the_servers_count_or_else_by_its_time() {
        let tokens = |gaps_ms: &[f32], output: u32, counts: &[u32]| {
            let (first_s, ttft_ms, output_tokens) = (Some(1.0), Some(1.0), Some(output));
            let (gaps_ms, chunk_tokens) = (gaps_ms.into(), counts.into());
            Stream::of(&Record { first_s, ttft_ms, output_tokens, gaps_ms, chunk_tokens, ..Record::default() })
                .unwrap()
                .tokens
        };
        assert_eq!(tokens(&[10.0, 20.0, 10.0], 5, &[1, 1, 2]), [1.0, 2.0, 4.0, 5.0]);
        assert_eq!(tokens(&[80.0, 80.0, 20.0], 19, &[]), [1.0, 9.0, 17.0, 19.0]);
        assert_eq!(tokens(&[10.0, 0.0, 10.0], 4, &[]), [1.0, 3.0, 4.0]);
    }

    #[test]
    fn streams_at_different_paces_share_no_whole_step() {
        let found = steps(&[stream(1.0, &[10.0; 12]), stream(1.0, &[40.0; 3])]);
        assert_eq!(found.iter().filter(|step| !step.is_whole).count(), 9);
    }

    #[test]
    fn chunks_in_a_quick_burst_are_one_delivery() {
        assert_eq!(stream(1.0, &[20.0, 0.02, 0.1, 20.0, 0.0, 0.03]).tokens_per_step(), Some(3.0));
        assert_eq!(stream(1.0, &[0.01; 30]).tokens_per_step(), None);
    }
}
