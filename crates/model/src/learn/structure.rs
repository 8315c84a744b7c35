//! Chooses the scheduler whose replay matches the records best, one trait at a time.

use crate::scheduler::{Admission, Costs, Mixing, Scheduler};
use tokenlag_core::stats::median;

use super::history::{Decode, History};
use super::replay::losses;
use super::tuning::{Candidate, Slopes, Tuner};

/// A candidate is clearly better only if it lowers the loss by this share, and by this many standard errors.
const MIN_GAIN: f64 = 0.02;
const MIN_Z: f64 = 2.5;
/// Only candidates within this factor of the best loss are worth tuning.
const PROMISING: f64 = 1.6;
const MAX_TUNED: usize = 5;
const MIXINGS: [Mixing; 3] = [Mixing::Mixed, Mixing::Paused, Mixing::PrefillThenDecode];
/// The KV cache holds more than decoding streams were seen to: prompts in prefill, and room that none fitted in.
const KV_HEADROOM: [f64; 7] = [1.0, 1.015, 1.03, 1.06, 1.12, 1.25, 1.5];

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Batch,
    Kv,
    Cache,
    Budget,
    Template,
    Lookahead,
    Mixing,
}

const CHOICES: [Choice; 7] =
    [Choice::Batch, Choice::Kv, Choice::Cache, Choice::Budget, Choice::Template, Choice::Lookahead, Choice::Mixing];

pub struct Structure {
    pub best: Candidate,
    pub slopes: Slopes,
    /// The schedulers that differ from the best in one choice, and replay about as well.
    ties: Vec<(Choice, Scheduler)>,
}

impl Choice {
    /// The simplest first, since it is kept unless another is clearly better.
    fn options(self, from: Scheduler, history: &History, has_filled_kv: bool) -> Vec<Scheduler> {
        match self {
            Choice::Batch => [None, Some(history.most_streams)].map(|max_batch| Scheduler { max_batch, ..from }).into(),
            Choice::Kv => {
                let mut options = vec![Scheduler { kv_tokens: None, admission: Admission::Prompt, ..from }];
                for admission in [Admission::Prompt, Admission::WholeReply, Admission::Preempting] {
                    let limits = KV_HEADROOM.map(|headroom| Some((history.most_context * headroom).ceil() as u64));
                    let limits = limits.into_iter().filter(|_| has_filled_kv);
                    options.extend(limits.map(|kv_tokens| Scheduler { kv_tokens, admission, ..from }));
                }
                options
            }
            Choice::Cache => {
                let repeats = || history.requests.iter().filter(|request| request.intended_cached > 0);
                let hits =
                    || repeats().filter_map(|request| Some(request.reported_cached? > request.intended_cached / 2));
                let answers =
                    if hits().next().is_some() { vec![hits().any(|is_hit| is_hit)] } else { vec![true, false] };
                answers.into_iter().map(|caches_prefixes| Scheduler { caches_prefixes, ..from }).collect()
            }
            Choice::Budget => {
                let chunked = |tokens| Scheduler { step_tokens: tokens, chunks_prefill: true, ..from };
                let whole = |tokens| Scheduler { step_tokens: Some(tokens), chunks_prefill: false, ..from };
                let powers = || (6..=15).map(|power| 1_u32 << power).filter(|&tokens| tokens >= history.most_streams);
                let between = from.step_tokens.filter(|&tokens| tokens.is_power_of_two() && tokens >= 64);
                let between = between.into_iter().flat_map(|tokens| [6, 7, 10, 12].map(|eighths| tokens / 8 * eighths));
                let chunked = [None].into_iter().chain(powers().chain(between).map(Some)).map(chunked);
                chunked.chain([1, 512, 2048, 8192, 16_384].map(whole)).collect()
            }
            Choice::Template => {
                let unshared = history.scored().filter(|(request, _)| request.intended_cached == 0);
                let reported = median(unshared.filter_map(|(request, _)| request.reported_cached.map(f64::from)));
                let lengths = reported.map_or(vec![0, 16, 32], |tokens| vec![tokens as u32]);
                lengths.into_iter().map(|template_tokens| Scheduler { template_tokens, ..from }).collect()
            }
            Choice::Lookahead => [false, true].map(|plans_ahead| Scheduler { plans_ahead, ..from }).into(),
            Choice::Mixing => MIXINGS.map(|mixing| Scheduler { mixing, ..from }).into(),
        }
    }
}

/// A limit just above the fullest step can soak up other errors. So there must also have been steps near it that
/// left a stream out, or that let a request wait although they had room in the batch and no prefill to do.
fn has_filled_kv(history: &History, costs: &Costs) -> bool {
    let is_full = |decode: &&Decode| decode.step.context > 0.6 * history.most_context;
    let is_held_back = |decode: &&Decode| {
        !decode.step.is_whole || decode.seconds < 1.15 * costs.decode(decode.step.streams.into(), decode.step.context)
    };
    let held_back = history.crowded.iter().filter(is_full).filter(is_held_back).count();
    held_back >= 10 && held_back * 20 > history.decodes.iter().filter(is_full).count()
}

fn is_clearly_better(tuner: &Tuner, better: &Candidate, than: &Candidate) -> bool {
    let gains = losses(&than.errors, &tuner.weights).zip(losses(&better.errors, &tuner.weights));
    let spread = gains.map(|(before, after)| (before - after).powi(2)).sum::<f64>().sqrt();
    let gain = than.loss - better.loss;
    // A trait that only a few requests show can't be many standard errors, but may be most of the loss.
    gain > MIN_GAIN * than.loss && (gain > MIN_Z * spread || gain > 5.0 * MIN_GAIN * than.loss)
}

/// The option to keep, and all that replay about as well as the best.
fn choose(
    tuner: &Tuner,
    options: Vec<Scheduler>,
    from: &Candidate,
    slopes: Option<&Slopes>,
) -> (Candidate, Vec<Scheduler>) {
    let mut tried: Vec<Candidate> = options.into_iter().map(|option| tuner.judge(option, from.knobs)).collect();
    let mut ranking: Vec<usize> = (0..tried.len()).collect();
    ranking.sort_by(|&a, &b| tried[a].loss.total_cmp(&tried[b].loss));
    if let Some(slopes) = slopes {
        let (lowest, is_short) = (tried[ranking[0]].loss, tried.len() <= 3);
        for &place in ranking.iter().take(MAX_TUNED) {
            if is_short || tried[place].loss < PROMISING * lowest {
                tried[place] = tuner.descend(tried[place].clone(), slopes, 2);
            }
        }
        ranking.sort_by(|&a, &b| tried[a].loss.total_cmp(&tried[b].loss));
    }
    let best = tried[ranking[0]].clone();
    tried.retain(|other| !is_clearly_better(tuner, &best, other));
    let ties = tried.iter().map(|tie| tie.scheduler).collect();
    // No limit is simpler than some limit, and a round budget than another. But no KV limit is simpler than the next.
    let kv_limits_differ = tried.iter().any(|other| other.scheduler.kv_tokens != tried[0].scheduler.kv_tokens);
    let is_simplest = tried[0].scheduler.kv_tokens.is_none() || !kv_limits_differ;
    (if is_simplest { tried.swap_remove(0) } else { best }, ties)
}

impl Structure {
    pub fn search(tuner: &Tuner, history: &History) -> Self {
        let open = Scheduler {
            max_batch: Some(history.most_streams),
            step_tokens: None,
            chunks_prefill: true,
            small_chunk_tokens: history.unqueued.small_chunk_tokens,
            mixing: Mixing::Mixed,
            plans_ahead: false,
            kv_tokens: None,
            admission: Admission::Prompt,
            caches_prefixes: true,
            template_tokens: 0,
            tokens_per_step: history.tokens_per_step(),
            ..Scheduler::default()
        };
        let has_filled_kv = has_filled_kv(history, &tuner.profile(open, &tuner.first_guess(open).knobs).costs);
        // The costs that suit one way of mixing are far from those of another, so each gets its own start.
        let start = |mixing| {
            let mut best = tuner.first_guess(Scheduler { mixing, ..open });
            for choice in [Choice::Template, Choice::Cache, Choice::Kv, Choice::Budget] {
                best = choose(tuner, choice.options(best.scheduler, history, has_filled_kv), &best, None).0;
            }
            tuned(tuner, tuned(tuner, best).0)
        };
        let [first, others @ ..] = MIXINGS.map(start);
        let (mut best, mut slopes) =
            others.into_iter().fold(first, |best, next| if next.0.loss < best.0.loss { next } else { best });
        let mut ties = Vec::new();
        for _ in 0..3 {
            let before = best.scheduler;
            ties.clear();
            for choice in CHOICES {
                let (kept, tied) =
                    choose(tuner, choice.options(best.scheduler, history, has_filled_kv), &best, Some(&slopes));
                ties.extend(tied.into_iter().map(|tie| (choice, tie)));
                best = kept;
            }
            (best, slopes) = tuned(tuner, best);
            if best.scheduler == before {
                break;
            }
        }
        Self { best, slopes, ties }
    }

    /// A trait's value in each scheduler that the records can't tell from the best.
    pub fn plausible<T>(&self, choice: Choice, value: impl Fn(&Scheduler) -> T) -> Vec<T> {
        let ties = self.ties.iter().filter(|(tied, _)| *tied == choice).map(|(_, scheduler)| scheduler);
        [&self.best.scheduler].into_iter().chain(ties).map(value).collect()
    }
}

fn tuned(tuner: &Tuner, from: Candidate) -> (Candidate, Slopes) {
    let slopes = tuner.slopes(&from);
    (tuner.descend(from, &slopes, 4), slopes)
}
