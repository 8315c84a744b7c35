//! `run.json` of a tuning: what is tried, and what each start of the server showed.

use serde::{Deserialize, Serialize};
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::limits::{GPUS, expect};
use tokenlag_core::spec::settings::Settings;

use crate::combinations::{Combination, SettingList};
use crate::prediction::Estimate;
use crate::settings::{Known, Setting};

/// The names of settings that multiply a server's GPUs.
const OF_GPUS: &str = "tensor-parallel-size tp tp-size pipeline-parallel-size pp pp-size data-parallel-size dp dp-size \
    replicas gpus";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TuneManifest {
    pub format: u32,
    pub tool_version: String,
    /// Its words, with their placeholders and without secrets.
    pub serve_cmd: Vec<String>,
    pub tried: Vec<Tried>,
    pub over: Axis,
    /// Those of each start's search.
    pub settings: Settings,
    pub starts: Vec<Start>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tried {
    #[serde(flatten)]
    pub list: SettingList,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SettingRole"))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Modelled(Setting),
    /// Each value of these two needs a fit of its own.
    Gpus,
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Start {
    /// Its place among the combinations.
    pub candidate: usize,
    /// That of its search, if the server came up.
    pub folder: String,
    /// In all, and outside its search.
    pub seconds: f64,
    pub overhead_s: f64,
    /// False if it was interrupted, and so shows nothing.
    pub is_whole: bool,
    pub failure: Option<Failure>,
    /// What the earlier starts led one to expect of it.
    pub predicted: Option<Estimate>,
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "StartFailure"))]
pub struct Failure {
    pub cause: String,
    /// The last lines of the server's output.
    pub log: Vec<String>,
    /// Whether the cause is what `--verify` found, which its search's folder holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_wrong_replies: bool,
}

/// What one start's fit says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Forecast {
    /// A lone stream's step, which no modelled setting changes.
    pub step_ms: f64,
    /// For each combination that differs from its own only in modelled settings, in their order.
    pub capacities: Vec<Estimate>,
}

impl Tried {
    /// `flag` is what the command puts before its placeholder, which may say more than its name does.
    pub fn new(list: SettingList, flag: Option<&str>) -> Self {
        let role = |name: &str| match Setting::named(name) {
            _ if OF_GPUS.split(' ').any(|own| own == Setting::plain_name(name)) => Some(Role::Gpus),
            setting => setting.map(Role::Modelled),
        };
        let role = role(&list.name).or_else(|| role(flag?)).unwrap_or(Role::Other);
        // A value such as `auto` or -1 has a meaning that only the server knows.
        let own = Self { list, role };
        if own.validate().is_ok() { own } else { Self { role: Role::Other, ..own } }
    }

    fn validate(&self) -> Result<(), String> {
        self.list.validate()?;
        match self.role {
            Role::Modelled(setting) => self.list.known(setting).map(drop),
            Role::Gpus => expect("a count of GPUs", self.list.values.iter().map(|own| own.parse().unwrap_or(0)), GPUS),
            Role::Other => Ok(()),
        }
    }
}

impl TuneManifest {
    pub fn combinations(&self) -> Result<Vec<Combination>, String> {
        Combination::all_of(&Vec::from_iter(self.tried.iter().map(|own| own.list.clone())))
    }

    fn roles<'a>(&'a self, combination: &'a Combination) -> impl Iterator<Item = (Role, &'a str)> {
        self.tried.iter().zip(combination.pairs()).map(|(tried, (_, value))| (tried.role, value))
    }

    /// The lists of the modelled settings, under their usual names.
    pub fn modelled_lists(&self) -> Vec<SettingList> {
        let renamed = |own: &Tried| match own.role {
            Role::Modelled(setting) => Some(SettingList { name: setting.name().to_owned(), ..own.list.clone() }),
            _ => None,
        };
        self.tried.iter().filter_map(renamed).collect()
    }

    pub fn known(&self, combination: &Combination) -> Vec<Known> {
        let known = |(role, value)| match role {
            Role::Modelled(setting) => format!("{}={value}", setting.name()).parse().ok(),
            _ => None,
        };
        self.roles(combination).filter_map(known).collect()
    }

    /// Combinations that agree in these can be predicted from each other.
    pub fn unmodelled<'a>(&'a self, combination: &'a Combination) -> Vec<&'a str> {
        self.roles(combination).filter(|own| !matches!(own.0, Role::Modelled(_))).map(|own| own.1).collect()
    }

    /// The product of the settings that multiply GPUs.
    pub fn parallelism(&self, combination: &Combination) -> f64 {
        self.roles(combination).filter(|own| own.0 == Role::Gpus).filter_map(|own| own.1.parse::<f64>().ok()).product()
    }

    pub fn validate(&self) -> Result<(), String> {
        self.settings.validate(false)?;
        self.tried.iter().try_for_each(Tried::validate)?;
        let modelled = Combination::all_of(&self.modelled_lists())?.len();
        expect("a start's candidate", self.starts.iter().map(|own| own.candidate), 0..=self.combinations()?.len() - 1)?;
        let forecasts = || self.starts.iter().filter_map(|own| own.forecast.as_ref());
        expect("the number of a start's capacities", forecasts().map(|own| own.capacities.len()), modelled..=modelled)?;
        expect("a step's time", forecasts().map(|own| own.step_ms), 1e-9..=1e9)?;
        let loads =
            forecasts().flat_map(|own| &own.capacities).flat_map(|own| [own.estimate, own.range.low, own.range.high]);
        expect("a predicted capacity", loads, 0.0..=1e9)
    }
}
