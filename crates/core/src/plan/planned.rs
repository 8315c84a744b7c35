//! One request of a plan.

use std::sync::Arc;

use super::marker::{Marker, is_checkable};
use super::{Block, Content, LaterTurn, Prompt};
use crate::spec::images::ImageSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Measured,
    Warmup,
    Probe,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Planned {
    pub phase: Phase,
    /// Its position within its phase. The turns of a conversation share one.
    pub index: u64,
    /// Seconds from the start of its phase. `None` when it is due once a slot comes free, or a turn has ended.
    pub at_s: Option<f64>,
    pub class: u8,
    /// An estimate if the messages are given.
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// The length of each text to embed or rank. They add up to `input_tokens`. Empty if the request generates.
    pub input_lengths: Vec<u32>,
    /// The reply may end sooner, as the model likes.
    pub output_is_cap: bool,
    /// How much of the prompt the server is meant to have seen before.
    pub intended_cached_tokens: u32,
    /// The blocks that a synthetic prompt opens with.
    pub shared: Vec<Block>,
    /// The synthetic images to add.
    pub images: ImageSet,
    pub given: Option<Arc<Content>>,
    /// Counting from zero.
    pub turn: u16,
    /// The most turns in any conversation of the run, or zero outside conversations.
    pub most_turns: u16,
    pub later_turns: Arc<[LaterTurn]>,
    /// The context that later turns are clipped to, if they are.
    pub clips_at: Option<u32>,
    /// If not zero, `given` has been sent before, and opens with words that are new in each such pass.
    pub pass: u16,
    /// Under `--verify`, the only one that its reply may hold.
    pub marker: Option<Marker>,
    /// Whether its prompt ends by asking for that marker back.
    pub is_checkable: bool,
}

impl Planned {
    /// Its synthetic images and any in its given messages.
    pub fn all_images(&self) -> ImageSet {
        self.given.as_ref().map_or(self.images, |given| given.images.plus(self.images))
    }

    pub fn generates(&self) -> bool {
        self.input_lengths.is_empty()
    }

    /// What its prompt ends with, if it is checkable.
    pub fn task(&self) -> Option<String> {
        self.marker.filter(|_| self.is_checkable).map(Marker::task)
    }

    /// Makes it checkable, if it is one of the few. The task takes the place of a message, so that may have no images.
    pub(super) fn with_check_if_chosen(self) -> Self {
        let can_ask = self.marker.is_some() && self.phase == Phase::Measured && self.generates();
        let has_own_images = self.given.as_ref().is_some_and(|given| !given.images.is_empty());
        Self { is_checkable: can_ask && !has_own_images && is_checkable(self.index, self.turn), ..self }
    }

    /// The most tokens that it can be billed for.
    pub fn tokens(&self) -> u64 {
        u64::from(self.input_tokens) + u64::from(self.output_tokens)
    }

    /// Whether `given` is as its file has it, and no history that was built from earlier turns.
    pub(super) fn is_as_in_file(&self) -> bool {
        let later = usize::from(self.turn).checked_sub(1).and_then(|place| self.later_turns.get(place));
        self.turn == 0 || later.is_some_and(|later| matches!(later.prompt, Prompt::Given { .. }))
    }

    /// A number that no other request of its phase has.
    pub fn request_index(&self) -> u64 {
        self.index * u64::from(self.most_turns.max(1)) + u64::from(self.turn)
    }

    /// A copy to build the later `turn` from. It keeps the prompt only if that turn appends to it.
    pub fn before(&self, turn: u16) -> Planned {
        match self.later_turns[usize::from(turn) - 1].prompt {
            Prompt::Appended(_) => self.clone(),
            _ => {
                let (shared, input_lengths, given) = Default::default();
                Planned { shared, input_lengths, given, later_turns: self.later_turns.clone(), ..*self }
            }
        }
    }

    /// Itself, and the turns that follow if each reply is as long as was asked.
    pub fn turns(self) -> impl Iterator<Item = Planned> {
        std::iter::successors(Some(self), |planned| {
            let later = planned.later_turns.get(usize::from(planned.turn))?;
            let next = planned.later_turn(planned.turn + 1, planned.input_tokens.saturating_add(planned.output_tokens));
            Some(next.clipped(0).filter(|_| matches!(later.prompt, Prompt::Appended(_))).unwrap_or(next))
        })
    }

    /// A later turn after a prompt and reply of `history_tokens`. The caller adds the text of an appended message.
    pub fn later_turn(&self, turn: u16, history_tokens: u32) -> Planned {
        let later = &self.later_turns[usize::from(turn) - 1];
        let (input_tokens, output_tokens) = (later.prompt_tokens(history_tokens), later.output_tokens);
        let next = Planned { at_s: None, input_tokens, output_tokens, turn, ..self.before(turn) };
        let next = match &later.prompt {
            Prompt::Appended(_) => Planned { intended_cached_tokens: history_tokens, ..next },
            Prompt::Blocks { ids, cached_tokens } => {
                Planned { shared: ids.mapping.blocks(&ids.ids()), intended_cached_tokens: *cached_tokens, ..next }
            }
            Prompt::Given { content, cached_tokens } => {
                Planned { given: Some(content.clone()), intended_cached_tokens: *cached_tokens, ..next }
            }
        };
        next.with_check_if_chosen()
    }
}
