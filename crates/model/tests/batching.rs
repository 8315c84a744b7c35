//! The batching model's schedules, worked out by hand.

use tokenlag_core::time::Nanos;
use tokenlag_model::scheduler::{
    Admission, Balancer, Batching, Block, Curve, Fleet, Hardware, Incoming, Job, Mixing, Model, PrefixCache, Profile,
    Reporting, Scheduler, SharedPrefix,
};

const MS: Nanos = 1_000_000;

/// Weights take 10 ms to read, a prompt token 1 ms to prefill, and a held token nothing.
const PLAIN: Hardware = Hardware {
    max_num_seqs: 2,
    prefill_tokens_per_s: 1e3,
    weight_bytes: 10.0,
    kv_bytes_per_token: 0.0,
    kv_tokens: 1000,
    memory_bytes_per_s: 1e3,
};

/// Takes (arrival ms, prompt, cached, output) and gives each job's token times in ms. Cached tokens are shared.
fn times(profile: Profile, jobs: &[(i64, u32, u32, u32)]) -> Vec<Vec<i64>> {
    let mut model = Batching::new(profile);
    let mut times = vec![Vec::new(); jobs.len()];
    let mut run_until = |model: &mut Batching, until: Nanos| {
        while model.next_event().is_some_and(|at| at <= until) {
            model.advance(&mut |token| times[token.job as usize].push(token.at / MS));
        }
    };
    for (id, &(at_ms, prompt_tokens, cached_tokens, output_tokens)) in (0..).zip(jobs) {
        run_until(&mut model, at_ms * MS);
        let prefix = SharedPrefix { key: 1, tokens: cached_tokens };
        model.submit(Job { id, prompt_tokens, cached_tokens, prefix, output_tokens, replica: None }, at_ms * MS);
    }
    run_until(&mut model, Nanos::MAX);
    times
}

fn plain_with(change: impl FnOnce(&mut Scheduler)) -> Profile {
    let mut profile = PLAIN.profile();
    change(&mut profile.scheduler);
    profile
}

#[test]
fn prefill_grows_with_the_uncached_prompt() {
    assert_eq!(times(PLAIN.profile(), &[(0, 100, 0, 3), (1000, 100, 80, 1)]), [vec![110, 120, 130], vec![1030]]);
}

#[test]
fn a_prefill_pauses_decoding_and_then_both_share_each_step() {
    let got = times(PLAIN.profile(), &[(0, 10, 0, 4), (25, 100, 0, 3)]);
    assert_eq!(got, [vec![20, 30, 150, 160], vec![140, 150, 160]]);
}

#[test]
fn a_request_queues_for_a_place_in_the_batch_or_in_the_kv_cache() {
    for hardware in [Hardware { max_num_seqs: 1, ..PLAIN }, Hardware { kv_tokens: 20, ..PLAIN }] {
        assert_eq!(times(hardware.profile(), &[(0, 10, 0, 3), (0, 10, 0, 1)]), [vec![20, 30, 40], vec![60]]);
    }
}

#[test]
fn a_decode_step_reads_the_kv_cache_too() {
    assert_eq!(times(Hardware { kv_bytes_per_token: 1.0, ..PLAIN }.profile(), &[(0, 9, 0, 3)]), [vec![19, 39, 60]]);
}

#[test]
fn a_chunked_prompt_shares_the_budget_of_each_step_with_the_decoding_streams() {
    let chunked = |mixing| {
        plain_with(|scheduler| {
            (scheduler.mixing, scheduler.chunks_prefill, scheduler.max_num_batched_tokens) = (mixing, true, Some(51));
        })
    };
    let jobs = [(0, 10, 0, 4), (25, 100, 0, 1)];
    assert_eq!(times(chunked(Mixing::Mixed), &jobs), [vec![20, 30, 100, 170], vec![170]]);
    assert_eq!(times(chunked(Mixing::Paused), &jobs), [vec![20, 30, 160, 170], vec![150]]);
    assert_eq!(times(chunked(Mixing::PrefillThenDecode), &jobs[..1]), [vec![30, 40, 50, 60]]);
}

#[test]
fn an_engine_that_plans_ahead_takes_a_request_one_step_later() {
    let got = times(plain_with(|scheduler| scheduler.plans_ahead = true), &[(0, 10, 0, 5), (25, 10, 0, 1)]);
    assert_eq!(got[1], [60]);
}

#[test]
fn a_reply_that_outgrows_the_kv_cache_is_preempted_and_computes_again_what_was_lost() {
    let tight = |caches_prefixes| {
        plain_with(|scheduler| {
            (scheduler.kv_tokens, scheduler.admission) = (Some(23), Admission::Prompt);
            scheduler.caches_prefixes = caches_prefixes;
        })
    };
    let jobs = [(0, 10, 0, 4), (0, 10, 0, 3)];
    assert_eq!(times(tight(false), &jobs), [vec![20, 50, 60, 70], vec![40, 50, 92]]);
    // The first stream grew to 13 of the 23 tokens, which left 10 of the second's 12.
    assert_eq!(times(tight(true), &jobs)[1], [40, 50, 82]);
}

#[test]
fn streams_store_a_shared_opening_once() {
    let profile = || Hardware { kv_tokens: 130, ..PLAIN }.profile();
    assert_eq!(times(profile(), &[(0, 100, 90, 3), (0, 100, 90, 1)])[1], [40]);
    assert_eq!(times(profile(), &[(0, 100, 0, 3), (0, 100, 90, 1)])[1], [150]);
}

#[test]
fn ranks_in_lockstep_prefill_side_by_side_and_all_wait_for_the_slowest() {
    let ranks = plain_with(|scheduler| scheduler.lockstep_ranks = 3);
    let all = times(ranks, &[(0, 10, 0, 4), (25, 100, 0, 2), (25, 50, 0, 1)]);
    assert_eq!(all, [vec![20, 30, 140, 150], vec![140, 150], vec![140]]);
}

#[test]
fn a_step_can_give_several_tokens() {
    let got = times(plain_with(|scheduler| scheduler.tokens_per_step = 2.5), &[(0, 10, 0, 6)]);
    assert_eq!(got, [vec![20, 30, 30, 40, 40, 40]]);
}

struct Routing(Fleet);

impl Routing {
    fn by(balancer: Balancer, replicas: usize) -> Self {
        let engines = (0..replicas).map(|_| Box::new(Batching::new(PLAIN.profile())) as _).collect();
        Self(Fleet::new(engines, 1, &PrefixCache::new(1000), balancer.policy(0)))
    }

    fn send(&mut self, prefix: u64, session: u64) -> Job {
        let prompt = &[Block { key: prefix, tokens: 50, reply_tokens: 0 }];
        self.0.route(Job { prompt_tokens: 100, output_tokens: 1, ..Job::default() }, Incoming { prompt, session })
    }

    /// How many of so many requests each of three replicas gets, while none ends.
    fn shares(balancer: Balancer, requests: u64, prefix_and_session: fn(u64) -> [u64; 2]) -> [u32; 3] {
        let (mut fleet, mut shares) = (Self::by(balancer, 3), [0; 3]);
        for [prefix, session] in (0..requests).map(prefix_and_session) {
            shares[fleet.send(prefix, session).replica.unwrap() as usize] += 1;
        }
        shares.sort();
        shares
    }
}

#[test]
fn a_balancer_takes_turns_or_the_emptiest_replica_and_each_has_its_own_cache() {
    for is_complete in [true, false] {
        let cached_by_third_and_fourth = |balancer| {
            let mut fleet = Routing::by(balancer, 2);
            let [_, second] = [1, 2].map(|prefix| fleet.send(prefix, 0));
            fleet.0.release(&second, (!is_complete).then_some(0));
            [2, 1].map(|prefix| fleet.send(prefix, 0).cached_tokens)
        };
        assert_eq!(cached_by_third_and_fourth(Balancer::RoundRobin), [0, 0]);
        assert_eq!(cached_by_third_and_fourth(Balancer::LeastLoaded), [50, 50]);
    }
}

#[test]
fn affinity_keeps_a_session_or_a_prefix_on_one_replica_and_spreads_the_rest() {
    assert_eq!(Routing::shares(Balancer::Session, 30, |number| [number, 5]), [0, 0, 30]);
    assert_eq!(Routing::shares(Balancer::Prefix, 9, |number| [5, number]), [0, 0, 9]);
    assert_eq!(Routing::shares(Balancer::Prefix, 9, |number| [number, 5]), [3, 3, 3]);
    assert!(Routing::shares(Balancer::Prefix, 90, |number| [5, number])[0] >= 15, "a popular prefix spills over");
    for balancer in [Balancer::Random, Balancer::Session] {
        let [least, _, most] = Routing::shares(balancer, 900, |number| [number; 2]);
        assert!(250 < least && least < most && most < 350, "{balancer:?}: {least} to {most}");
    }
}

#[test]
fn the_next_turn_finds_the_reply_in_the_cache_too() {
    let mut cache = PrefixCache::new(1000);
    let mut cached = |tokens: u32| {
        let job = Job { prompt_tokens: tokens, ..Job::default() };
        cache.look_up_and_store(job, &[Block { key: 1, tokens, reply_tokens: 20 }]).cached_tokens
    };
    assert_eq!([cached(100), cached(150)], [0, 120]);
}

#[test]
fn prompts_that_preempt_each_other_still_end() {
    let thrashing = plain_with(|scheduler| {
        (scheduler.kv_tokens, scheduler.admission) = (Some(150), Admission::Preempting);
        (scheduler.chunks_prefill, scheduler.max_num_batched_tokens) = (true, Some(64));
    });
    let got = times(thrashing, &[(0, 100, 0, 3), (0, 100, 0, 3)]);
    assert!(got[0][0] < got[1][0] && got[1][0] < got[0][1], "{got:?}");
    assert_eq!([got[0].len(), got[1].len()], [3, 3]);
}

#[test]
fn a_chunk_waits_for_the_stream_interval_but_the_first_and_last_tokens_do_not() {
    let got = times(plain_with(|scheduler| scheduler.stream_interval = 3), &[(0, 10, 0, 6)]);
    assert_eq!(got, [vec![20, 50, 50, 50, 70, 70]]);
}

#[test]
fn a_whole_prompt_overfills_a_step_unless_it_must_fit() {
    let firsts = |fits_whole_prompts| {
        let profile = plain_with(|scheduler| {
            (scheduler.max_num_seqs, scheduler.max_num_batched_tokens) = (None, Some(100));
            scheduler.fits_whole_prompts = fits_whole_prompts;
        });
        times(profile, &[(0, 10, 0, 1), (1, 60, 0, 1), (1, 60, 0, 1)]).concat()
    };
    assert_eq!([false, true].map(firsts), [[20, 150, 150], [20, 90, 160]]);
}

#[test]
fn only_whole_blocks_are_cached() {
    let mut cache = plain_with(|scheduler| scheduler.block_size = 784).prefix_cache();
    let (job, prompt) = (Job { prompt_tokens: 1000, ..Job::default() }, Block { key: 1, tokens: 900, reply_tokens: 0 });
    assert_eq!([(); 2].map(|()| cache.look_up_and_store(job, &[prompt]).cached_tokens), [0, 784]);
}

#[test]
fn a_front_end_that_takes_one_request_at_a_time_spreads_a_burst() {
    let mut profile = PLAIN.profile();
    profile.costs.intake_serial = 0.1;
    assert_eq!(times(profile, &[(0, 10, 0, 1); 3]).concat(), [120, 220, 320]);
}

#[test]
fn the_first_and_last_tokens_alone_give_the_same_figures_as_all() {
    let limits = [(1, 1.0, 300), (1, 2.5, 300), (7, 1.0, 100_000)];
    for ((stream_interval, tokens_per_step, kv_tokens), gap) in itertools::iproduct!(limits, [0, 70 * MS, 300 * MS]) {
        let mut profile = plain_with(|scheduler| {
            scheduler.plans_ahead = stream_interval > 1;
            (scheduler.stream_interval, scheduler.tokens_per_step) = (stream_interval, tokens_per_step);
            (scheduler.max_num_seqs, scheduler.kv_tokens) = (Some(9), Some(kv_tokens));
            scheduler.admission = Admission::Prompt;
        });
        profile.costs.decode_by_context = Curve(vec![[0.0, 0.0], [100.0, 1e-3], [200.0, 3e-3]]);
        let figures = |reporting| {
            let (mut model, mut seen) = (Batching::reporting(profile.clone(), reporting), [[0; 3]; 900]);
            let mut id = 0;
            while id < 900 || model.next_event().is_some() {
                let at = i64::from(id) * gap;
                if id < 900 && model.next_event().is_none_or(|event| event > at) {
                    let (prompt_tokens, output_tokens) = (1 + id * 37 % 50, 1 + id * 53 % 120);
                    match id % 10 {
                        9 => model.cancel(u64::from(id) - 2, at),
                        _ => model.submit(Job { id: id.into(), prompt_tokens, output_tokens, ..Job::default() }, at),
                    }
                    id += 1;
                    continue;
                }
                model.advance(&mut |token| {
                    let [first, last, max_gap] = &mut seen[token.job as usize];
                    match token.number {
                        1 => *first = token.at,
                        _ => *max_gap = token.max_gap.unwrap_or(token.at - *last).max(*max_gap),
                    }
                    *last = token.at;
                });
            }
            // A reply that was cancelled has no last token.
            (7..900).step_by(10).for_each(|id| seen[id][1..].fill(0));
            seen
        };
        assert!(figures(Reporting::EveryToken) == figures(Reporting::FirstAndLast), "{:?}", profile.scheduler);
    }
}
