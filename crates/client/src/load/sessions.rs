//! A worker's conversations and sessions between their turns. Each keeps its slot until its last turn has ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokenlag_core::plan::SessionProgress;
use tokenlag_core::record::Outcome;
use tokenlag_core::record::finished::Finished;
use tokenlag_core::time::{MILLISECOND, Nanos};

use super::shared::{FEEDER_RETRY, FollowUp, Inbox, Job, Shared};

/// How long before it is due a turn's body is built. Agents' bodies are too large to hold while they think.
const BUILD_AHEAD: Nanos = 500 * MILLISECOND;

struct Session {
    progress: SessionProgress,
    /// Its turns that are due or in flight.
    open: usize,
    /// The end of `--duration`, if one of its turns was dropped for being due after that.
    cut_at: Option<Nanos>,
}

#[derive(Default)]
pub struct Sessions {
    by_index: HashMap<u64, Session>,
    /// Later turns wait here, then go to the feeder, come back through the inbox, and wait in `built`.
    thinking: BTreeMap<(Nanos, u64, u16), FollowUp>,
    building: usize,
    inbox: Arc<Inbox>,
    built: BTreeMap<(Nanos, u64), Job>,
}

impl Sessions {
    pub fn has_waiting_turns(&self) -> bool {
        self.thinking.len() + self.building + self.built.len() > 0
    }

    /// Schedules the turns that follow `request`. If its session is over, returns the earliest that its slot is free.
    pub fn end_turn(&mut self, request: &Finished, time_up: Option<Nanos>, is_stopped: bool) -> Option<Nanos> {
        let (planned, end) = (&request.planned, request.timeline.end);
        if planned.later_turns.is_empty() {
            return Some(end);
        }
        let start = || Session {
            progress: SessionProgress::new(request.timeline.due, &planned.later_turns),
            open: 1,
            cut_at: None,
        };
        let session = self.by_index.entry(planned.index).or_insert_with(start);
        session.open -= 1;
        // People who press Stop go on from the part of the reply that they got.
        let goes_on = (request.seen.outcome == Outcome::Ok || request.dropped) && !is_stopped;
        let next = if goes_on { session.progress.after(planned.turn, end, &planned.later_turns) } else { Vec::new() };
        for (turn, due) in next {
            if time_up.is_some_and(|up| due >= up) {
                session.cut_at = time_up;
                continue;
            }
            session.open += 1;
            let (reply, target, inbox) = (request.seen.as_last_reply(), request.target.into(), self.inbox.clone());
            let follow_up = FollowUp { planned: planned.before(turn), turn, reply, target, due, inbox };
            self.thinking.insert((due, planned.index, turn), follow_up);
        }
        // A session that `--duration` cut short keeps its slot until time is up.
        let free_at = (session.open == 0).then(|| session.cut_at.unwrap_or(end).max(end))?;
        self.by_index.remove(&planned.index);
        Some(free_at)
    }

    /// A turn that is due, with its due time. The error is when to ask again.
    pub fn next_due(&mut self, now: Nanos, shared: &Shared) -> Result<(Nanos, Job), Nanos> {
        while let Some(entry) = self.thinking.first_entry().filter(|entry| entry.key().0 - BUILD_AHEAD <= now) {
            self.building += 1;
            shared.follow_ups.push(entry.remove());
            shared.wake_feeder();
        }
        while let Some((due, job)) = self.inbox.pop() {
            self.building -= 1;
            self.built.insert((due, job.planned.request_index()), job);
        }
        if let Some(entry) = self.built.first_entry().filter(|entry| entry.key().0 <= now) {
            return Ok((entry.key().0, entry.remove()));
        }
        let times = [
            self.thinking.keys().next().map(|key| key.0 - BUILD_AHEAD),
            (self.building > 0).then_some(now + FEEDER_RETRY),
            self.built.keys().next().map(|key| key.0),
        ];
        Err(times.into_iter().flatten().min().unwrap_or(Nanos::MAX))
    }
}
