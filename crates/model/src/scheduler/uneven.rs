//! Makes any model pause now and then, or grow slower, by giving it a clock that does.

use tokenlag_core::time::Nanos;

use super::{Gauges, Job, Model, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unevenness {
    /// Everything stops for the first span after working for the second.
    pub pauses: Option<(Nanos, Nanos)>,
    /// The share by which all times grow in each second of work.
    pub drift_per_s: f64,
}

impl Unevenness {
    /// Its time counts from the model's first job.
    pub fn applied_to(self, model: Box<dyn Model + Send>) -> Box<dyn Model + Send> {
        if self == Self::default() {
            model
        } else {
            Box::new(Uneven { model, clock: Clock { shape: self, origin: None } })
        }
    }
}

#[derive(Clone, Copy)]
struct Clock {
    shape: Unevenness,
    origin: Option<Nanos>,
}

impl Clock {
    fn to_model(self, at: Nanos) -> Nanos {
        let passed = at - self.origin.unwrap_or(at);
        let worked = self
            .shape
            .pauses
            .map_or(passed, |(pause, work)| passed / (work + pause) * work + (passed % (work + pause)).min(work));
        let drift = self.shape.drift_per_s / 1e9;
        if drift > 0.0 { ((drift * worked as f64).ln_1p() / drift) as Nanos } else { worked }
    }

    fn to_real(self, at: Nanos) -> Nanos {
        let drift = self.shape.drift_per_s / 1e9;
        let worked = if drift > 0.0 { ((drift * at as f64).exp_m1() / drift).min(1e17) as Nanos } else { at };
        self.origin.unwrap_or(0)
            + self.shape.pauses.map_or(worked, |(pause, work)| {
                worked.saturating_add((worked / work).saturating_mul(pause)).min(1 << 60)
            })
    }
}

struct Uneven {
    model: Box<dyn Model + Send>,
    clock: Clock,
}

impl Model for Uneven {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.clock.origin.get_or_insert(at);
        self.model.submit(job, self.clock.to_model(at));
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.model.cancel(job, self.clock.to_model(at));
    }

    fn next_event(&self) -> Option<Nanos> {
        self.model.next_event().map(|at| self.clock.to_real(at))
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let clock = self.clock;
        self.model.advance(&mut |token| {
            emit(Token { at: clock.to_real(token.at), started: clock.to_real(token.started), ..token })
        });
    }

    fn gauges(&self) -> Gauges {
        self.model.gauges()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::Speed;

    const MS: Nanos = 1_000_000;

    fn times_ms(shape: Unevenness, arrivals_ms: &[i64]) -> Vec<i64> {
        let mut model = shape.applied_to(Speed::Fixed { ttft: 10 * MS, tpot: 10 * MS }.model());
        let mut times = Vec::new();
        for (id, at_ms) in (0..).zip(arrivals_ms) {
            model.submit(Job { id, prompt_tokens: 1, output_tokens: 3, ..Job::default() }, at_ms * MS);
            while model.next_event().is_some() {
                model.advance(&mut |token| times.push((token.at + MS / 2) / MS - at_ms));
            }
        }
        times
    }

    #[test]
    fn a_pause_holds_tokens_back_and_drift_stretches_them() {
        assert_eq!(times_ms(Unevenness { pauses: Some((100 * MS, 25 * MS)), drift_per_s: 0.0 }, &[500]), [10, 20, 130]);
        assert_eq!(times_ms(Unevenness { pauses: None, drift_per_s: 0.1 }, &[0, 10_000]), [10, 20, 30, 20, 40, 60]);
    }
}
