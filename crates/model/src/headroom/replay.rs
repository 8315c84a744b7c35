//! Sends a model the requests that an endpoint had between its scrapes, and gives the counters that it would show.
//!
//! The number of arrivals between two scrapes is known. Their times within that span and their lengths are drawn.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Gamma;
use tokenlag_core::time::{Nanos, from_s, to_s};

use super::{Activity, Endpoint, Watched};
use crate::lengths::LengthSample;
use crate::scheduler::{Balancer, Batching, Fleet, Incoming, Job, PrefixCache, Profile, SharedPrefix, Token};

/// A replay takes the latest scrapes of the busiest endpoints, up to about this many requests and reply tokens.
const MAX_REQUESTS: f64 = 2500.0;
const MAX_TOKENS: f64 = 400_000.0;
/// It is drawn this many times, to show how much the draws matter.
pub const DRAWS: usize = 4;
/// Gaps are counted above these many seconds, which are bounds in vLLM's or SGLang's histogram.
pub const LONG_GAPS_S: [f64; 12] = [0.025, 0.04, 0.05, 0.06, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 1.0];

/// The counters between two scrapes.
#[derive(Clone, Copy, Default)]
pub struct Slice {
    pub seconds: f64,
    /// Each is a sum and a count.
    pub gaps: [f64; 2],
    pub ttft: [f64; 2],
    pub prefilled: f64,
    pub kv_cache_use: f64,
}

/// One endpoint's requests, timed from its first scrape.
struct Schedule {
    arrivals: Vec<(Nanos, Job)>,
    scrapes: Vec<Nanos>,
    /// So many jobs were in flight already.
    under_way: usize,
}

pub struct Replay {
    pub observed: Vec<Slice>,
    /// For each draw, each endpoint's.
    schedules: Vec<Vec<Schedule>>,
    ranks: u32,
}

/// What one draw gave.
#[derive(Default)]
pub struct Replayed {
    pub slices: Vec<Slice>,
    pub long_gaps: [f64; LONG_GAPS_S.len()],
}

impl Slice {
    fn of(activity: &Activity) -> Self {
        let [gaps, ttft] = [&activity.totals.gaps, &activity.totals.ttft].map(|own| [own.sum, own.count]);
        Self {
            seconds: activity.seconds,
            gaps,
            ttft,
            prefilled: activity.totals.prefilled,
            kv_cache_use: activity.levels[1].kv_cache_use,
        }
    }
}

impl Schedule {
    fn draw(activities: &[Activity], lengths: &[[u32; 3]], gaps: Gamma<f64>, random: &mut ChaCha8Rng) -> Self {
        let mut own = Self { arrivals: Vec::new(), scrapes: Vec::new(), under_way: 0 };
        let least_cached = lengths.iter().map(|own| own[2]).min().unwrap_or(0);
        let mut add = |at_s: f64, is_running: bool, random: &mut ChaCha8Rng| {
            let [prompt_tokens, reply, cached] = lengths[random.random_range(0..lengths.len())];
            let job = Job {
                id: own.arrivals.len() as u64,
                prompt_tokens,
                cached_tokens: if is_running { prompt_tokens } else { cached },
                prefix: SharedPrefix { key: 0, tokens: cached.min(least_cached) },
                output_tokens: if is_running { random.random_range(1..=reply) } else { reply },
                replica: None,
            };
            own.arrivals.push((from_s(at_s), job));
        };
        let first = activities[0].levels[0];
        let [running, waiting] = [first.running, first.waiting].map(|own| own.min(MAX_REQUESTS) as usize);
        (0..running + waiting).for_each(|place| add(0.0, place < running, random));
        let (mut start_s, mut owed) = (0.0, 0.0);
        for activity in activities {
            // A request that has left the queue is not counted until its first token, so a span may be short of one.
            owed += activity.arrivals();
            let count = owed.clamp(0.0, MAX_REQUESTS) as usize;
            owed = (owed - count as f64).min(1.0);
            let mut reached = 0.0;
            let mut next = |_| {
                reached += random.sample(gaps).max(1e-9);
                reached
            };
            let sums: Vec<f64> = (0..=count).map(&mut next).collect();
            sums[..count].iter().for_each(|sum| add(start_s + activity.seconds * sum / sums[count], false, random));
            start_s += activity.seconds;
            own.scrapes.push(from_s(start_s));
        }
        Self { under_way: running + waiting, ..own }
    }

    fn run(&self, mut fleet: Fleet, replayed: &mut Replayed) {
        let (mut jobs, mut latest) = (Vec::<Job>::new(), vec![0; self.arrivals.len()]);
        let (mut ended, mut start) = (Vec::new(), 0);
        for &scrape in &self.scrapes {
            let mut slice = Slice { seconds: to_s(scrape - start), ..Slice::default() };
            loop {
                let (arrival, event) = (self.arrivals.get(jobs.len()), fleet.next_event().unwrap_or(Nanos::MAX));
                if let Some(&(at, job)) = arrival.filter(|(at, _)| *at < event.min(scrape)) {
                    jobs.push(fleet.route(job, Incoming { prompt: &[], session: 0 }));
                    fleet.submit(jobs[jobs.len() - 1], at);
                    continue;
                }
                if event > scrape {
                    break;
                }
                fleet.advance(&mut |Token { job, number, at, .. }| {
                    let (place, (arrived, own)) = (job as usize, &self.arrivals[job as usize]);
                    let gap_s = to_s(at - std::mem::replace(&mut latest[place], at));
                    if number == 1 && place >= self.under_way {
                        slice.ttft = [slice.ttft[0] + to_s(at - arrived), slice.ttft[1] + 1.0];
                    }
                    if number == 1 {
                        slice.prefilled += f64::from(own.prompt_tokens.saturating_sub(own.cached_tokens));
                    } else if gap_s > 0.0 {
                        slice.gaps = [slice.gaps[0] + gap_s, slice.gaps[1] + 1.0];
                        let passed = LONG_GAPS_S.iter().take_while(|&&bound_s| gap_s > bound_s);
                        passed.zip(&mut replayed.long_gaps).for_each(|(_, count)| *count += 1.0);
                    }
                    ended.extend((number == own.output_tokens).then_some(place));
                });
                ended.drain(..).for_each(|place| fleet.release(&jobs[place], None));
            }
            replayed.slices.push(Slice { kv_cache_use: fleet.gauges().kv_cache_use, ..slice });
            start = scrape;
        }
    }
}

impl Replay {
    pub fn new(watched: &Watched, lengths: &LengthSample, burstiness: f64) -> Self {
        let lengths: Vec<[u32; 3]> = lengths.iter().collect();
        let mean_reply = lengths.iter().map(|own| f64::from(own[1])).sum::<f64>() / lengths.len() as f64;
        let mut endpoints: Vec<&Endpoint> = watched.endpoints.iter().collect();
        endpoints.sort_by(|a, b| b.arrivals().total_cmp(&a.arrivals()));
        let (mut left, mut taken) = ((MAX_TOKENS / mean_reply).clamp(200.0, MAX_REQUESTS), Vec::new());
        for endpoint in endpoints {
            let is_needed = |activity: &&Activity| {
                let had_room = left > 0.0;
                left -= activity.arrivals().max(0.1);
                had_room
            };
            let count = endpoint.activities.iter().rev().take_while(is_needed).count();
            taken.extend((count > 0).then(|| &endpoint.activities[endpoint.activities.len() - count..]));
        }
        let gaps = Gamma::new(burstiness, 1.0).expect("a burstiness is above zero");
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let draw = |_| taken.iter().map(|own| Schedule::draw(own, &lengths, gaps, &mut random)).collect();
        let schedules = (0..DRAWS).map(draw).collect();
        Self { observed: taken.into_iter().flatten().map(Slice::of).collect(), schedules, ranks: watched.ranks() }
    }

    /// One for each draw.
    pub fn run(&self, profile: &Profile) -> Vec<Replayed> {
        let lockstep = profile.scheduler.lockstep_ranks;
        let fleet = || {
            let engines = (0..self.ranks.div_ceil(lockstep)).map(|_| Box::new(Batching::new(profile.clone())) as _);
            Fleet::new(engines.collect(), lockstep, &PrefixCache::new(0), Balancer::LeastLoaded.policy(0))
        };
        let draw = |schedules: &Vec<Schedule>| {
            let mut replayed = Replayed::default();
            schedules.iter().for_each(|schedule| schedule.run(fleet(), &mut replayed));
            replayed
        };
        self.schedules.iter().map(draw).collect()
    }
}
