//! Synthetic prompts of an exact length, no two of which open alike.
//!
//! They are joined from common words that are one token each in most vocabularies, so no tokenizer is needed. Where they
//! are natural text, a word stands for a token of that.

use std::borrow::Cow;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::plan::marker::TASK_TOKENS;
use crate::plan::passages::Passages;
use crate::plan::random::stream;
use crate::plan::{Phase, Planned};

const WORDS: &str = include_str!("words.txt");
/// The opening words spell out a request's number. No prompt is shorter.
pub(super) const OPENING_WORDS: usize = 4;
/// Keeps a model talking where the server can't be told to ignore its end token.
const CLOSING: &str = "now write one very long story with these words";
const CLOSING_OF_TEXT: &str = "now please continue the text above at great length";
/// A question names two of these, so that replies differ from each other as real ones do.
const TOPICS: &str = "weather music money sleep travel farming sport trade language science history education health \
    technology religion fashion transport energy law art memory family work war climate news food water housing age \
    stress friendship marketing medicine tourism politics design crime exercise nature";

/// How a server's count of prompt tokens follows from the number of words.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Calibration {
    /// The chat template's share.
    pub template_tokens: f64,
    pub tokens_per_word: f64,
    /// Whether these came from the server's own counts.
    pub from_server: bool,
    /// Whether what the server calls tokens are characters, as on Infinity. Its counts are then not used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_characters: bool,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { template_tokens: 0.0, tokens_per_word: 1.0, from_server: false, counts_characters: false }
    }
}

impl Calibration {
    /// Fits two (words, tokens) points. `None` if no tokenizer could have given them, as with made-up counts.
    pub fn fit(short: (u32, u32), long: (u32, u32)) -> Option<Self> {
        let words = f64::from(long.0) - f64::from(short.0);
        let tokens = f64::from(long.1) - f64::from(short.1);
        // One token of difference comes from the first word, which has no space before it.
        let tokens_per_word = if (tokens - words).abs() <= 1.0 { 1.0 } else { tokens / words };
        let template_tokens = f64::from(long.1) - tokens_per_word * f64::from(long.0);
        let fitted = Self { template_tokens, tokens_per_word, from_server: true, ..Self::default() };
        (0.5..=12.0).contains(&tokens_per_word).then_some(fitted)
    }

    pub fn words_for(&self, tokens: u32) -> usize {
        ((f64::from(tokens) - self.template_tokens) / self.tokens_per_word).round().max(OPENING_WORDS as f64) as usize
    }

    /// The length of the shortest prompt that can be sent.
    pub fn min_prompt_tokens(&self) -> u32 {
        (self.template_tokens + self.tokens_per_word * OPENING_WORDS as f64).round() as u32
    }
}

/// The words that prompts are made of.
#[derive(Clone)]
pub struct Vocabulary {
    words: Vec<&'static str>,
    passages: Option<Arc<Passages>>,
}

impl Default for Vocabulary {
    fn default() -> Self {
        Self { words: WORDS.split_ascii_whitespace().collect(), passages: None }
    }
}

impl Vocabulary {
    /// The tokens that each word takes in the middle of a text.
    pub fn word_costs(tokens_in: impl Fn(&str) -> u32) -> Vec<u32> {
        let lead = tokens_in("the");
        Self::default().words.iter().map(|word| tokens_in(&format!("the {word}")).saturating_sub(lead)).collect()
    }

    /// Keeps the words that cost one token, or all if too few do. Also gives the tokens a word.
    pub fn fitted(costs: &[u32]) -> (Self, f64) {
        let all = Self::default().words;
        let single: Vec<_> = all.iter().zip(costs).filter(|(_, cost)| **cost == 1).map(|(word, _)| *word).collect();
        if single.len() >= all.len() / 4 {
            return (Self { words: single, passages: None }, 1.0);
        }
        let mean = f64::from(costs.iter().sum::<u32>()) / costs.len() as f64;
        (Self::default(), mean.max(0.5))
    }

    pub fn with_passages(self, passages: Option<Passages>) -> Self {
        Self { passages: passages.map(Arc::new), ..self }
    }

    /// The text that its passages are cut from, if it has any.
    pub fn source_text(&self) -> Option<&str> {
        self.passages.as_deref().map(Passages::text)
    }

    pub fn word_count(&self) -> usize {
        self.words.len()
    }

    /// The prompt of `planned`, in exactly `count` words.
    pub fn prompt(&self, salt: u64, planned: &Planned, count: usize) -> String {
        let serial = self.serial(planned);
        let mut text = String::with_capacity(count * 7);
        text.push_str(&self.opening(salt, serial).join(" "));
        let mut random = stream(salt, 0, serial);
        let (closing, closing_words) = match planned.task() {
            Some(task) => (task.into(), TASK_TOKENS as f64),
            None => {
                let closing = self.closing(&mut random);
                let shortfall = self.passages.as_deref().map_or(0.0, Passages::question_shortfall);
                let words = closing.split(' ').count() as f64 - shortfall;
                (closing, words)
            }
        };
        let after_opening = count.saturating_sub(OPENING_WORDS) as f64;
        let closes = after_opening >= closing_words || planned.is_checkable;
        let middle = (after_opening - if closes { closing_words } else { 0.0 }).max(0.0);
        if planned.phase == Phase::Probe && self.passages.is_none() {
            // Each word once, so that a long probe measures the mean cost of a word without sampling error.
            let mut deck = self.words.clone();
            deck.shuffle(&mut random);
            text.extend(deck.into_iter().cycle().take(middle as usize).flat_map(|word| [" ", word]));
        } else {
            self.write(&mut random, middle, &mut text);
        }
        if closes {
            text.extend([" ", &closing]);
        }
        text
    }

    fn closing(&self, random: &mut ChaCha8Rng) -> Cow<'static, str> {
        match &self.passages {
            None => CLOSING.into(),
            Some(passages) if !passages.asks_question => CLOSING_OF_TEXT.into(),
            Some(_) => {
                let topics = TOPICS.split(' ').sample(random, 2);
                format!(". Next question : how does {} affect {} ? Answer at length", topics[0], topics[1]).into()
            }
        }
    }

    /// The first `count` words of the block with this id. The first is random, as a text has few starting points.
    pub fn block(&self, salt: u64, id: u64, count: usize) -> String {
        let (mut random, mut text) = (stream(salt, u8::MAX, id), String::with_capacity(count * 7));
        text.push_str(self.any_word(&mut random));
        self.write(&mut random, count.saturating_sub(1) as f64, &mut text);
        text
    }

    /// Adds `count` words, each after white space. A passage can be worth part of a word.
    fn write(&self, random: &mut ChaCha8Rng, count: f64, text: &mut String) {
        let left = self.passages.as_ref().map_or(count as usize, |passages| passages.write(random, count, text));
        for _ in 0..left {
            text.push(' ');
            text.push_str(self.any_word(random));
        }
    }

    fn any_word(&self, random: &mut ChaCha8Rng) -> &'static str {
        self.words[random.random_range(0..self.words.len())]
    }

    /// The number that a prompt's first words encode. Each phase has its own range.
    fn serial(&self, planned: &Planned) -> u64 {
        let base = self.words.len() as u64;
        let range = base.pow(OPENING_WORDS as u32);
        match planned.phase {
            Phase::Measured => planned.request_index(),
            Phase::Warmup => range - 1 - planned.index % range,
            Phase::Probe => range / 2 + base / 2 + planned.index,
        }
    }

    /// The digits of `serial`, lowest first so that neighbours differ in their first word. Each is shifted by a salted
    /// function of those before it, which keeps openings distinct within a run and unrelated between runs.
    fn opening(&self, salt: u64, serial: u64) -> [&'static str; OPENING_WORDS] {
        let base = self.words.len() as u64;
        std::array::from_fn(|position| {
            let place = base.pow(position as u32);
            let shift = stream(salt, 1 + position as u8, serial % place).random_range(0..base);
            self.words[((serial / place + shift) % base) as usize]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn planned(phase: Phase, index: u64) -> Planned {
        Planned { phase, index, ..Planned::default() }
    }

    #[test]
    fn a_prompt_has_the_asked_words_and_depends_only_on_its_salt_and_place() {
        let words = Vocabulary::default();
        let request = planned(Phase::Measured, 3);
        for count in [4, 12, 13, 1000] {
            assert_eq!(words.prompt(1, &request, count).split(' ').count(), count);
        }
        assert_eq!(words.prompt(1, &request, 50), words.prompt(1, &request, 50));
        assert_ne!(words.prompt(1, &request, 50), words.prompt(2, &request, 50));
    }

    #[test]
    fn no_two_prompts_open_alike_across_phases_and_salts() {
        let words = Vocabulary::default();
        let mut openings = HashSet::new();
        for salt in [1, 2] {
            for phase in [Phase::Measured, Phase::Warmup, Phase::Probe] {
                assert!((0..5000).all(|index| openings.insert(words.prompt(salt, &planned(phase, index), 4))));
            }
        }
        let first_words: HashSet<_> = (0..512).map(|serial| words.opening(1, serial)[0]).collect();
        assert_eq!(first_words.len(), 512);
    }

    #[test]
    fn calibration_finds_the_template_and_refuses_made_up_counts() {
        assert_eq!(Calibration::fit((16, 46), (216, 246)).unwrap().words_for(1000), 970);
        assert_eq!(Calibration::fit((16, 34), (216, 334)).unwrap().words_for(1510), 1000);
        assert_eq!(Calibration::fit((16, 10), (216, 10)), None);
        assert_eq!(Calibration::fit((16, 46), (216, 246)).unwrap().min_prompt_tokens(), 34);
    }

    #[test]
    fn a_tokenizer_narrows_the_words_or_prices_them() {
        let (short, cost) = Vocabulary::fitted(&Vocabulary::word_costs(|text| {
            text.split(' ').map(|word| 1 + word.len() as u32 / 6).sum()
        }));
        assert!(cost == 1.0 && short.words.iter().all(|word| word.len() < 6));
        let (all, cost) = Vocabulary::fitted(&Vocabulary::word_costs(|text| text.len() as u32));
        assert!(all.word_count() == 512 && cost > 4.0);
    }
}
