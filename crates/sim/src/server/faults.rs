//! Ways in which the server can be told to go wrong.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// HTTP 500.
    Error,
    /// HTTP 429, which asks for a pause of a second.
    Overload,
    /// Resets the connection without a response.
    Reset,
    /// An error event halfway through, and then `[DONE]`.
    StreamError,
    /// Closes the connection halfway through.
    Truncate,
    /// Goes silent halfway through.
    Stall,
    /// Only `[DONE]`, or no vectors or scores.
    Empty,
    /// Holds the whole stream back until its end, as a buffering proxy does.
    Buffer,
}

impl Fault {
    pub const NAMED: [(&str, Fault); 8] = [
        ("error", Fault::Error),
        ("overload", Fault::Overload),
        ("reset", Fault::Reset),
        ("stream-error", Fault::StreamError),
        ("truncate", Fault::Truncate),
        ("stall", Fault::Stall),
        ("empty", Fault::Empty),
        ("buffer", Fault::Buffer),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, fault)| *fault == self).map_or("", |(name, _)| name)
    }
}

pub struct FaultPicker {
    shares: Vec<(Fault, f64)>,
    random: ChaCha8Rng,
}

impl FaultPicker {
    pub fn new(shares: Vec<(Fault, f64)>, seed: u64) -> Self {
        Self { shares, random: ChaCha8Rng::seed_from_u64(seed) }
    }

    pub fn roll(&mut self) -> Option<Fault> {
        let mut roll: f64 = self.random.random();
        self.shares.iter().find_map(|&(fault, share)| {
            roll -= share;
            (roll < 0.0).then_some(fault)
        })
    }
}
