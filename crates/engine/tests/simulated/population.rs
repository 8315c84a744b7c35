//! Seeded servers whose true capacity is known.
//!
//! Each is sent a long run at one rate, without the product's loop, and its limits are the P99s of that run.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_analysis::stats::{nearest_rank, sorted};
use tokenlag_core::time::{Nanos, from_s, to_ms};
use tokenlag_model::scheduler::{Batching, Costs, Curve, Job, Mixing, Model, Profile, Reporting, Token};

use crate::fit::gpu;
use crate::oddities::{Pair, delayed, shared, stalling};

const STEP_S: f64 = 0.01;
const PILOT_REQUESTS: usize = 8000;
const TRUTH_REQUESTS: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitedBy {
    /// TPOT, which rises smoothly.
    Tpot,
    Both,
    SmallBatch,
    /// TTFT alone, which is calm until a batch of 48 fills.
    FullBatch,
}

impl LimitedBy {
    pub const ALL: [Self; 4] = [Self::Tpot, Self::Both, Self::SmallBatch, Self::FullBatch];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Oddity {
    /// Steps vary, and the speed wanders.
    Jitter,
    RareStalls,
    Tenant,
    /// Each request first waits for a time with a long tail.
    Gateway,
    Buffering,
    TwoReplicas,
}

impl Oddity {
    const ALL: [Self; 6] =
        [Self::Jitter, Self::RareStalls, Self::Tenant, Self::Gateway, Self::Buffering, Self::TwoReplicas];
}

#[derive(Clone)]
pub struct Server {
    pub limited_by: LimitedBy,
    pub oddity: Option<Oddity>,
    pub capacity: f64,
    /// On TTFT and TPOT.
    limits_ms: [f64; 2],
    profile: Profile,
    /// How many times as long as the profile says everything takes.
    slowness: f64,
    /// The shortest and the longest prompt and reply.
    lengths: [[u32; 2]; 2],
}

fn exponential(random: &mut ChaCha8Rng) -> f64 {
    -(1.0 - random.random::<f64>()).ln()
}

impl Server {
    pub fn of(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let limited_by = LimitedBy::ALL[seed as usize % 4];
        let oddity = (seed / 4 % 2 == 1).then(|| Oddity::ALL[seed as usize / 8 % 6]);
        // The batch, what a stream and a prompt token add to a step, and the limit over the P99 at a light load.
        let (max_num_seqs, per_stream, per_token, times) = match limited_by {
            LimitedBy::Tpot => (256, 0.03, 0.001, 1.8..3.0),
            LimitedBy::Both => (random.random_range(24..64), 0.01, 0.002, 1.6..2.4),
            LimitedBy::SmallBatch => (8, 0.01, 0.001, 3.0..10.0),
            LimitedBy::FullBatch => (48, 0.002, 0.0002, 3.0..8.0),
        };
        let (mixing, max_num_batched_tokens) =
            ([Mixing::Mixed, Mixing::Paused][random.random_range(0..2)], 512 << random.random_range(0..4));
        let scheduler = gpu(|own| {
            (own.max_num_seqs, own.mixing, own.max_num_batched_tokens) =
                (Some(max_num_seqs), mixing, Some(max_num_batched_tokens))
        })
        .scheduler;
        let mut about = |cost: f64| STEP_S * cost * random.random_range(0.6..1.6);
        let costs = Costs {
            intake: about(0.2),
            prefill_step: about(per_token * 100.0),
            prefill_per_token: about(per_token),
            decode_by_streams: Curve(vec![[1.0, STEP_S], [2.0, STEP_S + about(per_stream)]]),
            decode_by_context: Curve(vec![[0.0, 0.0], [1000.0, about(per_stream / 2.0)]]),
            ..Costs::default()
        };
        let lengths =
            [[50, random.random_range(200..1200)], [random.random_range(10..25), random.random_range(25..60)]];
        let profile = Profile { scheduler, costs };
        let mut server =
            Self { limited_by, oddity, capacity: 0.0, limits_ms: [0.0; 2], profile, slowness: 1.0, lengths };

        let binding = usize::from(matches!(limited_by, LimitedBy::Tpot | LimitedBy::Both));
        let limit_ms = server.p99s_ms(1.0, PILOT_REQUESTS / 4)[binding] * random.random_range(times);
        let (mut low, mut high) = (1.0_f64, 500.0);
        for _ in 0..9 {
            let rate = (low * high).sqrt();
            let (p99s_ms, lone_ms) = (server.p99s_ms(rate, PILOT_REQUESTS), 1e3 * STEP_S * f64::from(lengths[1][1]));
            *if p99s_ms[binding] <= limit_ms && p99s_ms[0] < 2.0 * lone_ms { &mut low } else { &mut high } = rate;
        }
        server.capacity = 5.0 * 20_f64.powf(random.random());
        server.slowness = low / server.capacity;
        server.limits_ms = server.p99s_ms(server.capacity, TRUTH_REQUESTS);
        if limited_by != LimitedBy::Both {
            server.limits_ms[1 - binding] *= 4.0;
        }
        server
    }

    /// Its lengths and its SLO.
    pub fn keys(&self) -> String {
        let ([input, output], [ttft, tpot]) = (self.lengths.map(|[from, to]| format!("{from}-{to}")), self.limits_ms);
        format!("input-tokens={input} output-tokens={output} slo=ttft={ttft}ms,tpot={tpot}ms")
    }

    pub fn model(&self, seed: u64) -> Box<dyn Model + Send> {
        self.reporting(seed, Reporting::EveryToken)
    }

    fn reporting(&self, seed: u64, reporting: Reporting) -> Box<dyn Model + Send> {
        let profile = Profile { costs: self.profile.costs.times(self.slowness), ..self.profile.clone() };
        let engine = || Batching::reporting(profile.clone(), reporting);
        let (mut random, step_s) = (ChaCha8Rng::seed_from_u64(seed), STEP_S * self.slowness);
        let steps = move |count: f64| from_s(count * step_s);
        match self.oddity {
            None => Box::new(engine()),
            Some(Oddity::Jitter) => {
                let mut level = 0.1;
                Box::new(stalling(engine(), move || {
                    level = if random.random_bool(0.005) { random.random_range(0.03..0.2) } else { level };
                    steps(level * exponential(&mut random))
                }))
            }
            Some(Oddity::RareStalls) => Box::new(stalling(engine(), move || {
                if random.random_bool(0.002) { steps(random.random_range(2.0..8.0)) } else { 0 }
            })),
            Some(Oddity::Tenant) => Box::new(shared(engine(), 1500, move || steps(60.0 * exponential(&mut random)))),
            Some(Oddity::Gateway) => {
                let waits: Vec<Nanos> = (0..9973).map(|_| steps(0.3 * exponential(&mut random).powi(2))).collect();
                Box::new(delayed(engine(), move |token| token.at + waits[token.job as usize % waits.len()]))
            }
            Some(Oddity::Buffering) => {
                Box::new(delayed(engine(), move |token| (token.at / steps(3.0) + 1) * steps(3.0)))
            }
            Some(Oddity::TwoReplicas) => Box::new(Pair([engine(), engine()])),
        }
    }

    /// Of TTFT and TPOT, under Poisson arrivals.
    fn p99s_ms(&self, rate: f64, requests: usize) -> [f64; 2] {
        // The ends of replies are quicker to simulate, but a stall follows each step that gives a token.
        let stalls = matches!(self.oddity, Some(Oddity::Jitter | Oddity::RareStalls));
        let mut model = self.reporting(u64::MAX, if stalls { Reporting::EveryToken } else { Reporting::FirstAndLast });
        let mut random = ChaCha8Rng::seed_from_u64(u64::MAX);
        let mut jobs: Vec<(Nanos, u32)> = Vec::new();
        let (mut ttfts, mut tpots, mut next) = (vec![0.0; requests], Vec::new(), 0);
        while tpots.len() < requests {
            if jobs.len() < requests && model.next_event().is_none_or(|event| next <= event) {
                let [prompt_tokens, output_tokens] = self.lengths.map(|[from, to]| random.random_range(from..=to));
                model.submit(Job { id: jobs.len() as u64, prompt_tokens, output_tokens, ..Job::default() }, next);
                jobs.push((next, output_tokens));
                next += from_s(exponential(&mut random) / rate);
                continue;
            }
            model.advance(&mut |Token { job, number, at, .. }| match jobs.get(job as usize) {
                Some(&(arrived, _)) if number == 1 => ttfts[job as usize] = to_ms(at - arrived),
                Some(&(arrived, last)) if number == last => {
                    tpots.push((to_ms(at - arrived) - ttfts[job as usize]) / f64::from(last - 1));
                }
                _ => {}
            });
        }
        [ttfts, tpots].map(|values| nearest_rank(&sorted(values), 0.99).unwrap())
    }
}
