//! The requests of each kind of probe.

use tokenlag_core::plan::{Block, Planned};

/// Prompts that cost next to nothing.
pub const SHORT_TOKENS: u32 = 40;
/// The least time between the requests of a burst, so that they reach the engine in order.
pub const STAGGER_S: f64 = 0.002;
/// Enough tokens to time a stream's pace.
pub const FEW_TOKENS: u32 = 12;

fn request(at_s: f64, input_tokens: u32, output_tokens: u32) -> Planned {
    Planned { at_s: Some(at_s), input_tokens, output_tokens, ..Planned::default() }
}

/// Shows the cost of prefill by length.
pub fn lone(prompt_tokens: u32) -> Vec<Planned> {
    vec![request(0.0, prompt_tokens, FEW_TOKENS)]
}

/// Shows the batch and KV limits. Its replies end one by one, which times a step at every size of batch.
pub fn burst(count: u32, stagger_s: f64, prompt_tokens: u32, [shortest, longest]: [u32; 2]) -> Vec<Planned> {
    // A stride near the golden ratio spreads the lengths evenly over any run of places.
    let reply = |place: u32| shortest + (f64::from(longest - shortest) * (f64::from(place) * 0.618).fract()) as u32;
    (0..count).map(|place| request(f64::from(place) * stagger_s, prompt_tokens, reply(place))).collect()
}

/// Shows what a prefill does to streams that are under way, and how it is cut into steps.
pub fn drop_in(streams: u32, reply_tokens: u32, at_s: f64, prompt_tokens: u32) -> Vec<Planned> {
    let mut requests = burst(streams, STAGGER_S, SHORT_TOKENS, [reply_tokens, reply_tokens + streams]);
    requests.push(request(at_s, prompt_tokens, FEW_TOKENS / 2));
    requests
}

/// Gives `requests` one opening, which the server has had before if `is_repeat`.
pub fn sharing(mut requests: Vec<Planned>, opening: Block, is_repeat: bool) -> Vec<Planned> {
    for planned in &mut requests {
        planned.shared = vec![opening];
        planned.intended_cached_tokens = if is_repeat { opening.tokens } else { 0 };
    }
    requests
}
