//! Why a chunk holds several tokens: a stream interval, speculation or a buffer.
//!
//! A busy front end also merges chunks, but only under load. So only the lightest steps are asked.

use tokenlag_analysis::stats::{mean, median, nearest_rank, percentile, sorted};

use super::{Request, Step};

/// No front end is busy with so few streams.
const FEW_STREAMS: f64 = 4.0;
/// Fewer tokens in a chunk are one: a token without text, or a late read, also merges chunks.
const SEVERAL_TOKENS: f64 = 1.2;
/// No speculative decoder accepts this many tokens a step.
const BUFFERED_TOKENS: f64 = 8.0;
/// The share of replies that must have just the chunks that an interval gives.
const MIN_MATCHING: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chunking {
    /// One for a server that sends each token as it comes.
    Interval(u32),
    /// With the mean tokens of a step, or of a chunk.
    Speculation(f64),
    Buffered(f64),
    Unknown,
}

impl Chunking {
    pub fn of(requests: &[Request], steps: &[Step], declared_interval: Option<u32>) -> Self {
        let streams = sorted(steps.iter().map(|step| step.streams.into()).collect());
        let lightest = nearest_rank(&streams, 0.02).unwrap_or(0.0).max(FEW_STREAMS);
        let light = || steps.iter().filter(|step| f64::from(step.streams) <= lightest).map(|step| step.tokens);
        let long_replies =
            || requests.iter().filter(|own| own.is_scored && f64::from(own.output_tokens) >= BUFFERED_TOKENS);
        let whole = median(long_replies().map(|own| f64::from(own.output_tokens) / f64::from(own.chunks.count)));
        let is_all_at_once = median(long_replies().map(|own| own.chunks.count.into())) == Some(1.0);
        let (tokens, usual) = match (mean(light()).zip(median(light())), whole) {
            (_, Some(whole)) if is_all_at_once => return Self::Buffered(whole),
            (Some(both), _) => both,
            _ => return Self::Unknown,
        };
        // The last chunk of an interval is short, so the usual one is among the larger.
        let full = percentile(light(), 0.7).unwrap_or(usual).round() as u32;
        match declared_interval.filter(|&interval| interval > 1) {
            _ if tokens < SEVERAL_TOKENS || usual < SEVERAL_TOKENS && tokens < 1.5 => Self::Interval(1),
            Some(interval) if full <= interval => Self::Interval(interval),
            _ if full > 1 && is_interval(requests, full) => Self::Interval(full),
            _ if tokens >= BUFFERED_TOKENS => Self::Buffered(tokens),
            _ => Self::Speculation(tokens),
        }
    }
}

/// Speculation that always accepts as many gives the same chunks. But its last chunk takes a whole step, however few
/// tokens are left for it.
fn is_interval(requests: &[Request], interval: u32) -> bool {
    let replies = || requests.iter().filter(|own| own.is_scored && own.output_tokens > interval);
    // TensorRT-LLM counts the first token into the first interval.
    let matches = |own: &Request| {
        [1, 0].map(|first| 1 + (own.output_tokens - first).div_ceil(interval)).contains(&own.chunks.count)
    };
    let has_short_rest = |own: &&Request| (1..=interval / 2).contains(&((own.output_tokens - 1) % interval));
    let last_gap_share = median(replies().filter(has_short_rest).filter_map(|own| own.chunks.last_gap_share));
    mean(replies().map(|own| f64::from(matches(own)))) >= Some(MIN_MATCHING)
        && last_gap_share.map_or(f64::from(interval) >= BUFFERED_TOKENS, |share| share < 0.75)
}

#[cfg(test)]
mod tests {
    use tokenlag_core::record::Record;

    use super::*;
    use crate::observe::fixtures::*;

    /// Lone replies of many lengths, with no running counts. `chunks_s` gives the instants for a length.
    fn of(chunks_s: impl Fn(u32) -> Vec<f64>) -> Chunking {
        let lone = |tokens: u32| vec![Record { output_tokens: Some(tokens), ..record(0.0, chunks_s(tokens)) }];
        observed(&(90..110).map(lone).collect::<Vec<_>>()).chunking(None)
    }

    #[test]
    fn an_interval_is_told_from_speculation_and_from_a_buffer() {
        assert_eq!(of(|tokens| ticks(1..tokens + 1).collect()), Chunking::Interval(1));
        for interval in [3, 10, 20] {
            let chunks_s = |tokens| ticks(1..tokens).step_by(interval).chain(ticks(tokens..tokens + 1)).collect();
            assert_eq!(of(chunks_s), Chunking::Interval(interval as u32));
        }
        assert!(matches!(
            of(|tokens| ticks(1..2 + (tokens - 1).div_ceil(3)).collect()),
            Chunking::Speculation(2.9..3.1)
        ));
        assert!(matches!(of(|tokens| ticks(1..2 + tokens / 12).collect()), Chunking::Buffered(11.0..14.0)));
        assert!(matches!(of(|_| vec![1.0]), Chunking::Buffered(90.0..110.0)));
    }

    #[test]
    fn chunks_that_merge_only_under_load_are_no_speculation() {
        let merged = Record { output_tokens: Some(399), ..record(0.0, ticks(1..400).step_by(2)) };
        assert_eq!(
            observed(&[vec![record(0.0, ticks(1..20))], vec![merged; 200]]).chunking(None),
            Chunking::Interval(1)
        );
    }
}
