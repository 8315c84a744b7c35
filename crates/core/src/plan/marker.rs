//! The markers of `--verify`, and the requests that ask for theirs back.
//!
//! A marker holds its own checksum. So one is known in any reply, whichever step, shard or earlier run sent it.

use std::fmt;

use rand::RngExt;

use super::random::stream;

const ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";
const CHARACTERS: usize = 12;
/// Of its 60 bits, these number it and the other 32 are the checksum.
const NUMBER_MASK: u32 = (1 << 28) - 1;
/// The purposes of its random streams, clear of those of words and images.
const STREAMS: [u8; 3] = [200, 201, 202];
/// About the tokens of [`Marker::task`].
pub const TASK_TOKENS: usize = 28;
/// One request in so many is checkable: among the first, where a short run needs them, and later.
const ONE_IN: [u64; 2] = [5, 20];
const FIRST_REQUESTS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker(u32);

impl Marker {
    /// No two indexes have the same. The turns of a conversation share one, since its history holds it.
    pub fn new(salt: u64, index: u64) -> Self {
        Self(stream(salt, STREAMS[0], 0).random::<u32>().wrapping_add(index as u32) & NUMBER_MASK)
    }

    fn bits(self) -> u64 {
        let checksum: u32 = stream(0, STREAMS[1], self.0.into()).random();
        // Mixed with the checksum, so that neighbours don't look alike.
        u64::from((self.0 ^ checksum) & NUMBER_MASK) << 32 | u64::from(checksum)
    }

    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let runs = text.as_bytes().split(|byte| !matches!(byte, b'A'..=b'Z' | b'2'..=b'9'));
        runs.flat_map(|run| run.windows(CHARACTERS)).filter_map(|window| {
            let digit = |byte: &u8| ALPHABET.iter().position(|own| own == byte);
            let bits = window.iter().try_fold(0, |bits: u64, byte| Some(bits << 5 | digit(byte)? as u64))?;
            Some(Self((bits >> 32 ^ bits) as u32 & NUMBER_MASK)).filter(|marker| marker.bits() == bits)
        })
    }

    /// It ends a prompt. A model of 135 million weights mostly does it.
    pub fn task(self) -> String {
        format!(". Copy this line exactly : code {self} code {self}")
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bits = self.bits();
        let character = |place: usize| char::from(ALPHABET[(bits >> (5 * place)) as usize % ALPHABET.len()]);
        formatter.write_str(&String::from_iter((0..CHARACTERS).rev().map(character)))
    }
}

/// One in each block of requests, at a random place so that it falls in step with no balancer.
pub(super) fn is_checkable(index: u64, turn: u16) -> bool {
    let block = ONE_IN[usize::from(index >= FIRST_REQUESTS)];
    stream(turn.into(), STREAMS[2], index / block).random_range(0..block) == index % block
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn markers_differ_and_are_found_in_any_text_but_not_with_one_character_changed() {
        let all = Vec::from_iter((0..2000).map(|index| Marker::new(7, index)));
        assert_eq!(HashSet::<_>::from_iter(all.iter().map(Marker::to_string)).len(), 2000);
        for pair in all.chunks(2) {
            assert_eq!(Vec::from_iter(Marker::all_in(&format!("é CODE{}7\n`{}`", pair[0], pair[1]))), pair);
            let text = pair[0].to_string();
            let other = if text.ends_with('A') { 'B' } else { 'A' };
            assert_eq!(Marker::all_in(&format!("{}{other}", &text[..11])).next(), None);
        }
    }

    #[test]
    fn a_fifth_of_the_first_requests_are_checkable_and_a_twentieth_of_the_rest() {
        let chosen = |from: u64| Vec::from_iter((from..from + 1000).filter(|&index| is_checkable(index, 0)));
        assert_eq!([chosen(0).len(), chosen(1000).len()], [200, 50]);
        assert_eq!(HashSet::<_>::from_iter(chosen(0).iter().map(|index| index % 5)).len(), 5);
    }
}
