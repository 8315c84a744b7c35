//! Ways in which a server is more than one plain batching engine, or its records too few.

use serde::{Deserialize, Serialize};
use tokenlag_core::text::{count, counted, figure, percent};

use crate::settings::Setting;

/// Beyond these, a range would be too wide to be of use.
const MAX_PAUSED_SHARE: f64 = 0.3;
const MAX_DRIFT: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum UnmodelledBehaviour {
    TooFewRecords,
    Buffered { tokens: f64 },
    SplitPrefill,
    Replicas { slowed_share: f64 },
    Failures { share: f64 },
    PoorFit { ttft_error: f64, tpot_error: f64 },
    Pauses { share: f64 },
    Drift { change: f64 },
    Shedding { refused: u64, in_flight: u32 },
    SeveralTokens { tokens: f64 },
    IndependentStreams,
    DeclaredReplicas { replicas: u32 },
    OtherTraffic { requests: u32 },
    WentDown { in_flight: u32 },
    SettingDiffers { setting: Setting, declared: u64, seen: u64 },
}

impl UnmodelledBehaviour {
    /// Whether the model does not describe a server that has it.
    pub fn defeats_model(self) -> bool {
        match self {
            Self::Pauses { share } => share > MAX_PAUSED_SHARE,
            Self::Drift { change } => change.ln_1p().abs() > MAX_DRIFT.ln_1p(),
            Self::Shedding { .. }
            | Self::SeveralTokens { .. }
            | Self::WentDown { .. }
            | Self::SettingDiffers { .. } => false,
            _ => true,
        }
    }

    /// Whether it defeats the model however many more records there are.
    pub fn is_final(self) -> bool {
        // Over a few seconds, one stall or one slow spell of the host looks like these.
        self.defeats_model() && !matches!(self, Self::TooFewRecords | Self::Pauses { .. } | Self::Drift { .. })
    }

    /// The share by which it may change the server's speed.
    pub fn speed_error(self) -> f64 {
        match self {
            Self::Pauses { share } => share,
            // It is from the middle of the first third to that of the last, which is two thirds of it all.
            Self::Drift { change } => 1.5 * change.abs(),
            Self::SeveralTokens { .. } => 0.05,
            _ => 0.0,
        }
    }

    /// Only what was seen.
    pub fn symptom(self) -> String {
        self.sentence().split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned()
    }

    /// What was seen, its likely cause, and what to do.
    pub fn sentence(self) -> String {
        let rough = |share: f64| percent((share * 100.0).round() / 100.0);
        match self {
            Self::TooFewRecords => {
                "Too few streamed replies show the server's steps. Give `tokenlag fit URL` more --budget or tokens, or \
                 fit longer runs."
                    .to_owned()
            }
            Self::Buffered { tokens } => format!(
                "Output came about {tokens:.0} tokens at a time, so a proxy or the server buffers it and hides its steps. \
                 Fit the server directly, turn buffering off, or give its interval with --known stream-interval=N."
            ),
            Self::SplitPrefill => {
                "A long prompt slowed no other stream. Prefill runs apart from decoding, or the URL has many replicas, as \
                 hosted APIs do. Measure it with `tokenlag capacity`."
                    .to_owned()
            }
            Self::Replicas { slowed_share } => format!(
                "A long prompt slowed only {} of the other streams, so the URL has about {:.0} replicas. Fit one of them, \
                 and predict with --replicas.",
                rough(slowed_share),
                // A balancer avoids the replica that has most streams, so the share is a little low.
                (slowed_share.recip() + 0.25).floor().max(2.0)
            ),
            Self::Failures { share } => {
                format!("{} of requests failed, which the model can't predict. See why with `tokenlag run`.", rough(share))
            }
            Self::PoorFit { ttft_error, tpot_error } => format!(
                "On records held out of the fit, the model typically missed TTFT by {} and TPOT by {}. The server may be \
                 shared, as hosted APIs are. Measure it with `tokenlag capacity`.",
                rough(ttft_error),
                rough(tpot_error)
            ),
            Self::Pauses { share } => format!(
                "Streams spent {} of their time in pauses that no request of these caused. The server has other \
                 tenants, or its host is busy. Predicted loads come on top of that; for the whole server, fit it when it is idle.",
                rough(share)
            ),
            Self::Drift { change } => format!(
                "The server's speed drifted: the same step took {} {} at the end than at the start. Predictions are for \
                 its speed at the end. Fit it again once it is steady.",
                rough(change.abs()),
                if change > 0.0 { "longer" } else { "less time" }
            ),
            Self::Shedding { refused, in_flight } => format!(
                "The server sheds load: it refused {} with {in_flight} or more in flight. A load that needs more gets no \
                 prediction.",
                counted(refused, "request")
            ),
            Self::IndependentStreams => {
                "Streams did not share their steps. The URL has many replicas, as hosted APIs do. Measure it with \
                 `tokenlag capacity`."
                    .to_owned()
            }
            Self::DeclaredReplicas { replicas } => {
                format!("The URL is said to have {replicas} replicas. Fit one of them, and predict with --replicas.")
            }
            Self::OtherTraffic { requests } => format!(
                "The server's metrics show about {} from others. A model would be of neither the whole server nor the \
                 room that is left, so fit it when it is idle. `tokenlag capacity` measures the room beside them.",
                counted(requests.into(), "request")
            ),
            Self::WentDown { in_flight } => format!(
                "The server stopped answering with {} in flight, so the probes ended there. A load that needs as many \
                 gets no prediction. See its log; --max-concurrency keeps a fit under that.",
                counted(in_flight.into(), "request")
            ),
            Self::SettingDiffers { setting, declared, seen } => format!(
                "{} was given as {}, but the records show {}. The model follows the records.",
                setting.name(),
                count(declared),
                count(seen)
            ),
            Self::SeveralTokens { tokens } => format!(
                "A step gave {} tokens, as with speculative decoding or a proxy that merges chunks. Predictions assume \
                 the same for other text; fit with --dataset to use your own.",
                figure(tokens)
            ),
        }
    }
}
