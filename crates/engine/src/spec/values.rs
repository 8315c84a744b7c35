//! Reads and writes the values of keys. Each error says what would have been accepted.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use serde_json::Value;
use tokenlag_analysis::studies::compare::RegressionLimit;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::api::Api;
use tokenlag_core::spec::images::ImageFormat;
use tokenlag_core::spec::limits;
use tokenlag_core::spec::settings::Warmup;
use tokenlag_core::spec::slo::{Rule, Slo};
use tokenlag_core::spec::workload::{LongPause, ThinkTime, TooLong};
use tokenlag_core::time::parse_span;

use super::{ArrivalProcess, Format};
use crate::time_zone;

pub const ON_OR_OFF: [(&str, bool); 2] = [("on", true), ("off", false)];
pub const AXES: [(&str, Axis); 3] = [("rate", Axis::Rate), ("concurrency", Axis::Concurrency), ("speed", Axis::Speed)];
pub const RULES: [(&str, Rule); 2] = [("margin", Rule::Margin), ("count", Rule::Count)];
pub const TOO_LONG: [(&str, TooLong); 3] = [("send", TooLong::Send), ("clip", TooLong::Clip), ("skip", TooLong::Skip)];
pub const IMAGE_FORMATS: [(&str, ImageFormat); 2] = [("jpeg", ImageFormat::Jpeg), ("png", ImageFormat::Png)];
pub const ARRIVAL_PROCESSES: [(&str, ArrivalProcess); 3] =
    [("poisson", ArrivalProcess::Poisson), ("constant", ArrivalProcess::Constant), ("gamma", ArrivalProcess::Gamma)];
pub const FORMATS: [(&str, Format); 4] =
    [("table", Format::Table), ("json", Format::Json), ("markdown", Format::Markdown), ("csv", Format::Csv)];

pub fn apis() -> Vec<(&'static str, Api)> {
    Api::ALL.iter().map(|&api| (api.name(), api)).collect()
}

pub fn words<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(word, _)| *word).collect()
}

pub fn word<T: Copy>(choices: &[(&'static str, T)], text: &str) -> Result<T, String> {
    let chosen = choices.iter().find(|(word, _)| *word == text);
    chosen.map(|(_, value)| *value).ok_or_else(|| format!("it must be one of {}", words(choices).join(", ")))
}

pub fn word_for<T: PartialEq>(choices: &[(&str, T)], value: &T) -> String {
    choices.iter().filter(|(_, choice)| choice == value).map(|(word, _)| *word).collect()
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// A file's path is made absolute, so that no file is taken for one of the names, or the other way round.
pub fn text_source(typed: &str) -> Result<String, String> {
    let name = typed.trim().to_lowercase();
    if ["words", "prose", "code"].contains(&name.as_str()) {
        return Ok(name);
    }
    let path = std::path::Path::new(typed).canonicalize().ok().filter(|path| path.is_file());
    Ok(path.ok_or("it is neither words, prose nor code, and there is no such file")?.display().to_string())
}

pub fn switch(text: &str) -> Result<bool, String> {
    word(&[("true", true), ("false", false)], text)
}

pub fn json_object(text: &str) -> Result<Value, String> {
    let example = r#"write it like '{"temperature": 0}'"#;
    let body: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error}); {example}"))?;
    if body.is_object() { Ok(body) } else { Err(format!("it must be a JSON object; {example}")) }
}

pub fn seconds_text(seconds: &f64) -> String {
    format!("{seconds}s")
}

pub fn slo_text(slo: &Slo) -> String {
    let preset = slo.preset.iter().map(|name| format!("mlperf:{name}"));
    let limits = slo.limits.iter().map(|limit| limit.text());
    preset.chain(limits).collect::<Vec<_>>().join(",")
}

pub fn allowance_text(allowance: &RegressionLimit) -> String {
    // Rounded, so that 7% is not written as 7.000000000000001%.
    format!("{}={}%", allowance.name, (allowance.limit * 1e12).round() / 1e10)
}

pub fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let kind = if "0.5".parse::<T>().is_ok() { "number" } else { "whole number" };
        let value = text.trim().replace('_', "").parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| format!("it must be a {kind} from {} to {}", range.start(), range.end()))
    }
}

pub fn rate(text: &str) -> Result<f64, String> {
    if text.trim().parse() == Ok(f64::INFINITY) {
        return Err("to send as fast as the server answers, use --concurrency N in place of the rate and of any \
            --max-concurrency; for all requests at once, N is their number"
            .to_owned());
    }
    within(limits::RATE)(text)
}

/// Seconds, above zero. A bare number is seconds.
pub fn duration(text: &str) -> Result<f64, String> {
    let seconds = duration_or_zero(text)?;
    if seconds >= 1e-6 { Ok(seconds) } else { Err("it must be above zero".to_owned()) }
}

/// Seconds, which may be zero.
pub fn duration_or_zero(text: &str) -> Result<f64, String> {
    parse_span(text, Some(1.0))
}

pub fn warmup(text: &str) -> Result<Warmup, String> {
    if text.ends_with(char::is_alphabetic) {
        return parse_span(text, None).map(Warmup::Seconds);
    }
    let requests = within(limits::WARMUP_REQUESTS)(text);
    requests.map(Warmup::Requests).map_err(|error| format!("{error}, or a time such as 10s"))
}

pub fn warmup_text(warmup: &Warmup) -> String {
    match warmup {
        Warmup::Requests(requests) => requests.to_string(),
        Warmup::Seconds(seconds) => seconds_text(seconds),
    }
}

/// A percentage such as `99`, `p99` or `99%`.
pub fn percentage(text: &str) -> Result<f64, String> {
    within(limits::PERCENTAGE)(text.trim_start_matches(['p', 'P']).trim_end_matches('%'))
}

/// As in 0.3 or 30%.
pub fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| "write a share like 0.3 or 30%".to_owned())
}

/// Bytes, or bytes a second, such as `16GB`, `128KiB` or `2TB/s`.
pub fn bytes(text: &str) -> Result<f64, String> {
    let text = text.trim().trim_end_matches("/s").to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| *prefix == unit.trim_end_matches('i'));
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    let size = power.zip(number.trim().parse::<f64>().ok()).map(|(power, number)| number * base.powi(power as i32));
    size.filter(|size| limits::BYTES.contains(size)).ok_or_else(|| "write a size like 16GB, 128KiB or 2TB/s".to_owned())
}

/// One time or the least and the most, and perhaps a share that takes another time.
pub fn think_time(text: &str) -> Result<ThinkTime, String> {
    let (usual, long) = text.split_once(',').map_or((text, None), |(usual, long)| (usual, Some(long)));
    let (least, most) = usual.split_once("..").or(usual.split_once('-')).unwrap_or((usual, usual));
    let think_s = [parse_span(least, Some(1.0))?, parse_span(most, Some(1.0))?];
    let long_pause = |text: &str| -> Result<LongPause, String> {
        let (percent, time) = text.split_once("%:").ok_or("write longer pauses like 2s,30%:25s")?;
        Ok(LongPause { percent: within(0.0..=100.0)(percent)?, seconds: parse_span(time, Some(1.0))? })
    };
    let time = ThinkTime { think_s, long_pause: long.map(long_pause).transpose()? };
    if think_s[0] <= think_s[1] { Ok(time) } else { Err("the smaller time comes first".to_owned()) }
}

pub fn think_time_text(ThinkTime { think_s: [least, most], long_pause }: &ThinkTime) -> String {
    let long = long_pause.map(|LongPause { percent, seconds }| format!(",{percent}%:{seconds}s"));
    let usual = if least == most { format!("{least}s") } else { format!("{least}s..{most}s") };
    usual + &long.unwrap_or_default()
}

/// Seconds from and to. Either may be left out, and a time alone is the end.
pub fn window(text: &str) -> Result<(f64, Option<f64>), String> {
    let (from, to) = text.split_once("..").or(text.split_once('-')).unwrap_or(("", text));
    let [from, to] = [from, to].map(|end| (!end.is_empty()).then(|| parse_span(end, Some(1.0))).transpose());
    match (from?.unwrap_or(0.0), to?) {
        (from, Some(to)) if to <= from => Err("the window must end after it starts".to_owned()),
        window => Ok(window),
    }
}

pub fn window_text((from, to): &(f64, Option<f64>)) -> String {
    format!("{from}s..{}", to.as_ref().map(seconds_text).unwrap_or_default())
}

/// The seconds in a unit such as `ms` or `100ms`.
pub fn time_unit(text: &str) -> Result<f64, String> {
    match text {
        "ns" => Ok(1e-9),
        _ if text.starts_with(char::is_alphabetic) => duration(&format!("1{text}")),
        _ => duration(text),
    }
}

pub fn time_unit_text(seconds: &f64) -> String {
    if *seconds == 1e-9 { "ns".to_owned() } else { seconds_text(seconds) }
}

pub fn price(text: &str) -> Result<f64, String> {
    within(limits::PRICE)(text.trim_start_matches(['$', '€', '£']))
}

/// RFC 3339 or Unix seconds.
pub fn instant(text: &str) -> Result<Timestamp, String> {
    let from_seconds = || Timestamp::from_microsecond((within(0.0..=1e11_f64)(text).ok()? * 1e6).round() as i64).ok();
    let instant = text.trim().parse::<Timestamp>().ok().or_else(from_seconds);
    instant.ok_or_else(|| "write a time like 2027-01-31T09:00:00Z, with its zone, or in Unix seconds".to_owned())
}

/// A time in the past, as it was typed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    At(Timestamp),
    Ago { seconds: f64 },
}

impl Moment {
    /// A time with no zone is in this machine's.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::system()).ok();
        let ago = text.trim_start_matches("now").trim_start_matches('-').trim_end_matches("ago").trim();
        let seconds = if ago.is_empty() && !text.is_empty() { Some(0.0) } else { parse_span(ago, None).ok() };
        let at = instant(text).ok().or_else(|| Some(local()?.timestamp())).map(Self::At);
        at.or(seconds.map(|seconds| Self::Ago { seconds })).ok_or_else(|| {
            "write a time like 2027-01-28T18:00, with or without a zone, or like 2h for so long ago".to_owned()
        })
    }

    pub fn text(&self) -> String {
        match self {
            Self::At(instant) => instant.to_string(),
            Self::Ago { seconds } => format!("{seconds}s"),
        }
    }

    pub fn unix_s(self, now_s: f64) -> f64 {
        match self {
            Self::At(instant) => instant.as_microsecond() as f64 / 1e6,
            Self::Ago { seconds } => now_s - seconds,
        }
    }
}

pub fn zone_name(text: &str) -> Result<String, String> {
    Ok(time_zone::parse(text)?.iana_name().unwrap_or(text).to_owned())
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let address = text.parse::<SocketAddr>().or(port.map(|port| SocketAddr::from(([127, 0, 0, 1], port))));
    address.map_err(|_| "write a port, or an address and port like 0.0.0.0:9464".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_warmups_are_read() {
        assert_eq!(["16GB", "128 KiB", "2TB/s", "1e3"].map(bytes), [16e9, 131_072.0, 2e12, 1e3].map(Ok));
        assert!(["GB", "0", "5 furlongs", "-1GB"].into_iter().all(|text| bytes(text).is_err()));
        assert_eq!([warmup("5"), warmup("5s")], [Ok(Warmup::Requests(5)), Ok(Warmup::Seconds(5.0))]);
        assert!(within(0.0..=1.0)("NaN").is_err() && duration("0").is_err() && percentage("0.99").is_err());
    }
}
