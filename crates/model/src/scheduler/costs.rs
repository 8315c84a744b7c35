//! What a request costs the front end, and what a step costs the engine.

use serde::{Deserialize, Serialize};

/// In seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Costs {
    /// Spent outside the engine, on the network and in tokenising, so it holds up no other request.
    pub intake: f64,
    pub intake_per_token: f64,
    /// For each running stream, whose chunks a busy front end sends first.
    #[serde(default)]
    pub intake_per_stream: f64,
    /// Spent by a front end that takes in one request at a time.
    #[serde(default)]
    pub intake_serial: f64,
    /// For all of a step's tokens, prefilled or decoded. A GPU has a floor, to read the weights, and then a line.
    #[serde(default)]
    pub by_tokens: Curve,
    /// Those tokens are first rounded up to a multiple of this, which gives the curve its stairs.
    #[serde(default)]
    pub tile_tokens: u32,
    /// For a step with any prefill.
    pub prefill_step: f64,
    pub prefill_per_prompt: f64,
    pub prefill_per_token: f64,
    /// On top of that, for each token of a small chunk.
    pub prefill_per_small_token: f64,
    /// For the square of a step's prompt tokens.
    pub prefill_per_token_squared: f64,
    /// The most that were seen in a step. Beyond them that square goes on as a straight line.
    #[serde(default)]
    pub squared_up_to_tokens: Option<u32>,
    /// For each token, times the tokens before it in its prompt.
    pub prefill_per_pair: f64,
    /// For each stream that decodes beside a prefill, where a slower kernel serves both.
    #[serde(default)]
    pub prefill_per_stream: f64,
    /// The share of the shorter of prefill and decode that is saved when one step does both.
    pub overlap: f64,
    /// A decode takes the sum of these two.
    pub decode_by_streams: Curve,
    pub decode_by_context: Curve,
    /// The share of its cost that context saves when another decoding stream has it too.
    pub shared_context_saving: f64,
    /// The host prepares a step while the device computes the one before, so no step takes less than this a stream.
    #[serde(default)]
    pub host_per_stream: f64,
    /// The share by which a step with any prefill takes longer still, at one end of a range.
    #[serde(skip)]
    pub extra_prefill_share: f64,
}

/// Straight lines through points, from left to right. The last line goes on without end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Curve(pub Vec<[f64; 2]>);

/// What one step computes.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub prompts_begun: u32,
    pub prompt_tokens: u64,
    pub small_tokens: u64,
    pub token_pairs: f64,
    pub streams: u32,
    pub context: u64,
    /// The part of `context` that repeats another stream's.
    pub repeated_context: u64,
}

/// One of a curve's lines, which holds `until` some x.
struct Piece {
    from: [f64; 2],
    slope: f64,
    until: f64,
}

impl Piece {
    fn at(&self, x: f64) -> f64 {
        self.from[1] + self.slope * (x - self.from[0])
    }
}

impl Curve {
    pub fn at(&self, x: f64) -> f64 {
        self.piece(x).at(x)
    }

    fn piece(&self, x: f64) -> Piece {
        let points = &self.0;
        if points.len() < 2 {
            return Piece { from: points.first().map_or([0.0; 2], |point| *point), slope: 0.0, until: f64::INFINITY };
        }
        // There are too few points for a binary search to pay.
        let right = 1 + points[1..points.len() - 1].iter().take_while(|[from, _]| *from < x).count();
        let ([x0, y0], [x1, y1]) = (points[right - 1], points[right]);
        Piece { from: [x0, y0], slope: (y1 - y0) / (x1 - x0), until: if x1 < x { f64::INFINITY } else { x1 } }
    }

    pub fn times(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|[x, y]| [*x, y * factor]).collect())
    }
}

impl Costs {
    /// Of a step that does nothing else.
    pub fn decode(&self, streams: f64, context: f64) -> f64 {
        self.step(&Work { streams: streams.round().max(1.0) as u32, context: context as u64, ..Work::default() })
    }

    pub fn step(&self, work: &Work) -> f64 {
        self.on_device(work).max(self.host_per_stream * f64::from(work.streams))
    }

    /// The same for `streams` that only decode, by their context, which grows, and its repeated part. The rest is worked out once.
    pub(super) fn decode_steps(&self, streams: u32) -> impl FnMut(u64, u64) -> f64 {
        let mut piece = self.decode_by_context.piece(f64::NEG_INFINITY);
        let (shared, by_streams) = (self.of_tokens(streams.into()), self.decode_by_streams.at(streams.into()));
        move |context, repeated| {
            let context = self.context_read(context, repeated);
            if context > piece.until {
                piece = self.decode_by_context.piece(context);
            }
            (shared + (by_streams + piece.at(context))).max(self.host_per_stream * f64::from(streams))
        }
    }

    fn of_tokens(&self, tokens: u64) -> f64 {
        self.by_tokens.at(tokens.next_multiple_of(self.tile_tokens.max(1).into()) as f64)
    }

    fn context_read(&self, context: u64, repeated: u64) -> f64 {
        context as f64 - self.shared_context_saving * repeated as f64
    }

    /// A step of more than `tokens` loses this `share` of what it would save over several of that size. Small steps
    /// show only a GPU's floor, so there the fitted line may be far too flat.
    pub fn with_less_gain_beyond(mut self, tokens: u32, share: f64) -> Self {
        let seconds = |prompt_tokens: u32| self.step(&Work { prompt_tokens: prompt_tokens.into(), ..Work::default() });
        let (from, saved_s) = (f64::from(tokens), (2.0 * seconds(tokens) - seconds(2 * tokens)).max(0.0));
        let mut places = Vec::from_iter(self.by_tokens.0.iter().map(|[x, _]| *x).chain([0.0, from, 2.0 * from]));
        places.sort_by(f64::total_cmp);
        places.dedup();
        let point = |x: f64| [x, self.by_tokens.at(x) + share * saved_s * (x / from - 1.0).max(0.0)];
        self.by_tokens = Curve(places.into_iter().map(point).collect());
        self
    }

    fn on_device(&self, work: &Work) -> f64 {
        let (shared, streams) = (self.of_tokens(work.prompt_tokens + u64::from(work.streams)), f64::from(work.streams));
        let decode = if work.streams > 0 {
            self.decode_by_streams.at(streams)
                + self.decode_by_context.at(self.context_read(work.context, work.repeated_context))
        } else {
            0.0
        };
        if work.prompt_tokens == 0 {
            return shared + decode;
        }
        let tokens = work.prompt_tokens as f64;
        let seen = self.squared_up_to_tokens.map_or(tokens, |most| tokens.min(most.into()));
        let prefill = self.prefill_step
            + self.prefill_per_prompt * f64::from(work.prompts_begun)
            + self.prefill_per_token * tokens
            + self.prefill_per_token_squared * seen * (2.0 * tokens - seen)
            + self.prefill_per_small_token * work.small_tokens as f64
            + self.prefill_per_pair * work.token_pairs
            + self.prefill_per_stream * streams;
        (shared + prefill + decode - self.overlap * prefill.min(decode)) * (1.0 + self.extra_prefill_share)
    }

    /// Those of a replica whose engine runs at this share of the speed. Its front end is no slower.
    pub fn at_speed(&self, speed: f64) -> Self {
        let Self { intake, intake_per_token, intake_per_stream, intake_serial, .. } = *self;
        Self { intake, intake_per_token, intake_per_stream, intake_serial, ..self.times(speed.recip()) }
    }

    /// Those of a server that takes `factor` times as long over everything.
    pub fn times(&self, factor: f64) -> Self {
        Self {
            intake: self.intake * factor,
            intake_per_token: self.intake_per_token * factor,
            intake_per_stream: self.intake_per_stream * factor,
            intake_serial: self.intake_serial * factor,
            by_tokens: self.by_tokens.times(factor),
            prefill_step: self.prefill_step * factor,
            prefill_per_prompt: self.prefill_per_prompt * factor,
            prefill_per_token: self.prefill_per_token * factor,
            prefill_per_small_token: self.prefill_per_small_token * factor,
            prefill_per_token_squared: self.prefill_per_token_squared * factor,
            prefill_per_pair: self.prefill_per_pair * factor,
            prefill_per_stream: self.prefill_per_stream * factor,
            host_per_stream: self.host_per_stream * factor,
            decode_by_streams: self.decode_by_streams.times(factor),
            decode_by_context: self.decode_by_context.times(factor),
            ..*self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefill(prompt_tokens: u64, streams: u32) -> Work {
        Work { prompt_tokens, streams, ..Work::default() }
    }

    #[test]
    fn a_gpus_step_is_a_floor_and_then_a_line_with_stairs() {
        let by_tokens = Curve(vec![[128.0, 10.0], [256.0, 10.0], [512.0, 20.0]]);
        let costs = Costs { by_tokens, tile_tokens: 128, ..Costs::default() };
        let steps = [(1, 0), (250, 6), (250, 7), (384, 0), (1024, 0)].map(|(prompt, streams)| prefill(prompt, streams));
        assert_eq!(steps.map(|work| costs.step(&work)), [10.0, 10.0, 15.0, 15.0, 40.0]);
        assert_eq!([256.0, 257.0].map(|streams| costs.decode(streams, 0.0)), [10.0, 15.0]);
    }

    #[test]
    fn a_square_goes_on_as_a_line_beyond_the_tokens_that_were_seen() {
        let costs = Costs { prefill_per_token_squared: 1.0, squared_up_to_tokens: Some(10), ..Costs::default() };
        assert_eq!([5, 10, 20, 30].map(|tokens| costs.step(&prefill(tokens, 0))), [25.0, 100.0, 300.0, 500.0]);
    }
}
