//! Tunes the costs of a profile until its replay matches the records, by damped Gauss-Newton steps.

use crate::scheduler::{Costs, Curve, Profile, Scheduler};
use tokenlag_core::stats::{median, nearest_rank, sorted};

use super::least_squares::{LeastSquares, dot, robust_weight};
use super::replay::{ERROR_SCALE, Errors, Replay, losses};
use super::unqueued::Unqueued;

const KNOBS: usize = 11;
/// The most that each knob may be.
const HIGHEST: Knobs = [f64::MAX, f64::MAX, f64::MAX, f64::MAX, f64::MAX, f64::MAX, f64::MAX, 1.0, 1.0, 3.0, f64::MAX];
/// A replay jumps whenever a request misses a step, so slopes are taken over a change that dwarfs those jumps.
const NUDGE: f64 = 0.08;
const DAMPING: f64 = 2e-6;

/// The costs, in the order of [`Tuner::profile`]. A decode has only a factor, for the delays that its curves leave out.
pub type Knobs = [f64; KNOBS];

/// A profile, and how well it replays.
#[derive(Clone)]
pub struct Candidate {
    pub scheduler: Scheduler,
    pub knobs: Knobs,
    pub errors: Errors,
    pub loss: f64,
}

/// For each error, how it moves with a nudge of each knob.
pub struct Slopes(Vec<Knobs>);

pub struct Tuner<'a> {
    replay: &'a Replay<'a>,
    pub weights: Vec<f64>,
    decode: [Curve; 2],
    nudges: Knobs,
    start: Knobs,
}

impl<'a> Tuner<'a> {
    pub fn new(replay: &'a Replay<'a>, weights: Vec<f64>, decode: [Curve; 2]) -> Self {
        let history = replay.history;
        let Unqueued { fixed, per_token, per_pair, per_small_token, .. } = history.unqueued;
        let lengths = sorted(history.scored().map(|(_, stream)| stream.prompt_tokens.max(1).into()).collect());
        let [short, usual, long] = [0.0001, 0.75, 1.0].map(|share| nearest_rank(&lengths, share).unwrap_or(1.0));
        let ttft = |tokens: f64| (fixed + (per_token + per_pair * tokens / 2.0) * tokens).max(1e-6);
        let step_s = median(history.decodes.iter().map(|decode| decode.seconds)).unwrap_or(0.0);
        let (base, slope, bend) = (ttft(short).max(step_s), ttft(usual) / usual, ttft(long) / (long * long));
        // Only records with a shared opening say what sharing saves, and only beside records without one.
        let sharing = history.decodes.iter().filter(|decode| decode.shares_context).count();
        let saving = if sharing > 0 && history.has_unshared_decodes() { 2.0 } else { 0.0 };
        let nudges = [base, slope, base, base / 2.0, slope, 2.0 * bend, 2.0 * bend, 2.0, saving, 0.5, per_small_token];
        let start = [fixed / 4.0, 0.0, fixed / 2.0, 0.0, per_token, 0.0, per_pair, 0.0, 0.0, 1.0, per_small_token];
        Self { replay, weights, decode, nudges: nudges.map(|size| size * NUDGE), start }
    }

    pub fn profile(&self, scheduler: Scheduler, knobs: &Knobs) -> Profile {
        let costs = Costs {
            intake: knobs[0],
            intake_per_token: knobs[1],
            prefill_step: knobs[2],
            prefill_per_prompt: knobs[3],
            prefill_per_token: knobs[4],
            prefill_per_token_squared: knobs[5],
            prefill_per_pair: knobs[6],
            overlap: knobs[7],
            shared_context_saving: knobs[8],
            decode_by_streams: self.decode[0].times(knobs[9]),
            decode_by_context: self.decode[1].times(knobs[9]),
            prefill_per_small_token: knobs[10],
            ..Costs::default()
        };
        Profile { scheduler, costs }
    }

    pub fn first_guess(&self, scheduler: Scheduler) -> Candidate {
        self.judge(scheduler, self.start)
    }

    pub fn judge(&self, scheduler: Scheduler, knobs: Knobs) -> Candidate {
        let errors = self.replay.errors(&self.profile(scheduler, &knobs));
        Candidate { scheduler, knobs, loss: losses(&errors, &self.weights).sum(), errors }
    }

    pub fn slopes(&self, at: &Candidate) -> Slopes {
        let mut slopes = vec![[0.0; KNOBS]; at.errors.len()];
        for knob in (0..KNOBS).filter(|&knob| self.nudges[knob] > 0.0) {
            let [below, above] = [-1.0, 1.0].map(|side| {
                let mut knobs = at.knobs;
                knobs[knob] += side * self.nudges[knob];
                self.replay.errors(&self.profile(at.scheduler, &knobs))
            });
            for ((row, below), above) in slopes.iter_mut().zip(below).zip(above) {
                row[knob] = (above - below) / 2.0;
            }
        }
        Slopes(slopes)
    }

    /// The change that `slopes` say is best, in nudges.
    fn direction(&self, from: &Candidate, slopes: &Slopes) -> Vec<f64> {
        let mut change = vec![0.0; KNOBS];
        for _ in 0..3 {
            let mut equations = LeastSquares::new(KNOBS);
            for ((row, error), weight) in slopes.0.iter().zip(&from.errors).zip(&self.weights) {
                let left = error + dot(row, &change);
                equations.add(row, -error, weight * robust_weight(left, ERROR_SCALE));
            }
            equations.add_ridge(DAMPING * self.weights.iter().sum::<f64>());
            let reach = |knob: usize, to: f64| (to - from.knobs[knob]) / self.nudges[knob].max(f64::MIN_POSITIVE);
            change = equations.solve(|knob| reach(knob, 0.0)..=reach(knob, HIGHEST[knob]));
        }
        change
    }

    fn moved(&self, from: &Candidate, change: &[f64], share: f64) -> Candidate {
        let knob = |knob: usize| from.knobs[knob] + share * change[knob] * self.nudges[knob];
        self.judge(from.scheduler, std::array::from_fn(|place| knob(place).clamp(0.0, HIGHEST[place])))
    }

    /// One whole step, whether or not it helps, so that nothing is kept of what `from` was tuned to.
    pub fn step(&self, from: &Candidate, slopes: &Slopes) -> Candidate {
        self.moved(from, &self.direction(from, slopes), 1.0)
    }

    /// Takes up to so many steps along the same slopes, while they help.
    pub fn descend(&self, mut best: Candidate, slopes: &Slopes, steps: usize) -> Candidate {
        for _ in 0..steps {
            let change = self.direction(&best, slopes);
            let moved = |share: f64| self.moved(&best, &change, share);
            let Some(better) = [1.0, 0.4].into_iter().map(moved).find(|moved| moved.loss < best.loss) else { break };
            let has_settled = better.loss > 0.995 * best.loss;
            best = better;
            if has_settled {
                break;
            }
        }
        best
    }
}
