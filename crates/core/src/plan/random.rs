//! The random streams that a request's content is drawn from.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// An independent random stream for each salt, purpose and number.
pub(super) fn stream(salt: u64, purpose: u8, number: u64) -> ChaCha8Rng {
    let mut key = [purpose; 32];
    key[..8].copy_from_slice(&salt.to_le_bytes());
    key[8..16].copy_from_slice(&number.to_le_bytes());
    ChaCha8Rng::from_seed(key)
}
