//! Tells text from noise.
//!
//! Each character adds the bits by which it is likelier in noise than in English, and the sum never falls below zero.
//! So a stretch of noise shows anywhere in a reply. Some sound text looks like noise too, such as a hash, which is why
//! a count of broken replies is only ever set against the idle server's.

use std::sync::LazyLock;

use crate::plan::passages::built_in;

/// The letters, and one class for all else.
const CLASSES: usize = 27;
const OTHER: usize = CLASSES - 1;
/// Sixteen random words of four letters give about 115 bits, and a page of English about 8.
const MAX_BITS: f32 = 32.0;
/// The share of sound text that is taken to be as odd as noise, such as names.
const ODD_SHARE: f32 = 0.05;
/// Two replacement or control characters nearby are enough.
const UNREADABLE_BITS: f32 = 20.0;
/// A reply has collapsed if it ends with one unit of up to `MAX_UNIT` bytes, `MIN_UNITS` times over.
const MAX_UNIT: usize = 12;
const MIN_UNITS: usize = 16;

/// By the class of a character, and of the one after it.
static PAIR_BITS: LazyLock<[[f32; CLASSES]; CLASSES]> = LazyLock::new(|| {
    let classes = Vec::from_iter(built_in("prose").unwrap_or_default().chars().map(class_of));
    let mut pairs = [[0.0_f32; CLASSES]; CLASSES];
    classes.windows(2).filter(|pair| pair != &[OTHER; 2]).for_each(|pair| pairs[pair[0]][pair[1]] += 1.0);
    let total: f32 = pairs.as_flattened().iter().sum();
    // Halfway between shuffled English and letters drawn evenly.
    let in_noise =
        |next: usize| (pairs.iter().map(|row| row[next]).sum::<f32>() / total).midpoint(1.0 / CLASSES as f32);
    let mut bits = pairs.map(|row| {
        std::array::from_fn(|next| {
            let in_english = (row[next] + in_noise(next)) / (row.iter().sum::<f32>() + 1.0);
            (in_noise(next) / ((1.0 - ODD_SHARE) * in_english + ODD_SHARE * in_noise(next))).log2()
        })
    });
    // Numbers, tables and indents.
    bits[OTHER][OTHER] = -0.25;
    bits
});

fn class_of(character: char) -> usize {
    if character.is_ascii_alphabetic() { usize::from(character.to_ascii_lowercase() as u8 - b'a') } else { OTHER }
}

/// Roughly a letter's script. Chinese and Japanese share theirs, and are often written right beside Latin letters.
fn script_of(letter: char) -> Option<u32> {
    match u32::from(letter) {
        ..0x370 | 0x1E00..0x1F00 => Some(0),
        0x3000..0xA000 | 0xFF00..0xFFF0 => None,
        0xAC00..0xD800 => Some(0xAC00),
        code => Some(code >> 8),
    }
}

fn bits(before: char, next: char, is_english: bool) -> f32 {
    match next {
        '\u{FFFD}' | '\u{E000}'..='\u{F8FF}' => UNREADABLE_BITS,
        _ if next.is_control() && !next.is_ascii_whitespace() => UNREADABLE_BITS,
        _ if !next.is_ascii() && next.is_alphabetic() => {
            let scripts = script_of(before).zip(script_of(next)).filter(|_| before.is_alphabetic());
            if scripts.is_some_and(|(a, b)| a != b) {
                6.0
            } else if is_english {
                2.5
            } else {
                -1.0
            }
        }
        _ => {
            let changes_case = before.is_ascii_lowercase() && next.is_ascii_uppercase();
            let is_glued = before.is_ascii_alphanumeric()
                && next.is_ascii_alphanumeric()
                && before.is_ascii_digit() != next.is_ascii_digit();
            PAIR_BITS[class_of(before)][class_of(next)] + 2.0 * f32::from(changes_case) + f32::from(is_glued)
        }
    }
}

/// With `is_english`, the prompt was, so other alphabets count as noise too.
pub fn is_broken(text: &str, is_english: bool) -> bool {
    let (mut before, mut sum) = (' ', 0.0);
    let passes_limit = |next: char| {
        sum = f32::max(0.0, sum + bits(std::mem::replace(&mut before, next), next, is_english));
        sum > MAX_BITS
    };
    text.chars().any(passes_limit) || has_collapsed(text.as_bytes())
}

/// As when logits that are not numbers give one token for ever.
fn has_collapsed(text: &[u8]) -> bool {
    (1..=MAX_UNIT).any(|unit| {
        let end = text.len().checked_sub(unit * MIN_UNITS).map(|from| &text[from..]);
        end.is_some_and(|end| end[unit..] == end[..end.len() - unit])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_found_anywhere_in_a_reply() {
        let noises = [
            "xkqv zjwp fgtb mmxq vkzj wpqf bxgt",
            "k#Qz9$w]Lp0~xV^j7R@mW2&yT{qZ5*bN%h8K",
            "ecnetnes siht fo sretlet eht lla era nevig ereh ni eht gnorw redro yletelpmoc dna ylereves",
            "\u{FFFD} \u{FFFD}",
            "aбγאكहก한aбγאكहก",
            "的一是不了人我在有他这中大来上国个到",
        ];
        for noise in noises {
            assert!(is_broken(&format!("The road was closed, {noise} and so we walked."), true), "{noise}");
        }
        assert!(is_broken(&format!("Yes{}", "!".repeat(16)), true) && is_broken(&" the".repeat(16), true));
    }

    #[test]
    fn prose_code_tables_and_the_prompts_own_language_are_sound() {
        let english = [
            "Wheat yields fell by 12.5% in 2023, according to Dr. Nguyen's survey of 4,000 farms near Łódź. 🙂",
            "| name | qty |\n|--------------------|-----|\n| bolts | 40 |",
            "def parse_args(argv):\n    return {k: v for k, v in map(str.split, argv)}  # JSON later",
            "",
        ];
        assert_eq!(english.map(|text| is_broken(text, true)), [false; 4]);
        let others =
            ["Погода сильно влияет на урожай пшеницы и ячменя", "天気は農業に大きな影響を与えます。GPUを使います。"];
        assert_eq!(others.map(|text| is_broken(text, false)), [false; 2]);
    }
}
