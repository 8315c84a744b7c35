//! Keeps secrets out of everything that is printed or saved.

use serde_json::Value;

use crate::text::{clip, printable};

pub const REDACTED: &str = "[redacted]";

/// The longest message kept from a server, in characters.
const LONGEST_MESSAGE: usize = 600;
/// Shorter values are removed only where they stand alone, or they would shred ordinary words.
const DISTINCTIVE_LENGTH: usize = 8;

/// The strings that must not be shown.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds a secret, with the spellings in which a server may echo it.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        let quoted = Value::from(secret).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        let in_url =
            secret.bytes().map(|byte| if plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") });
        for spelling in [secret.to_owned(), in_json.to_owned(), in_json.replace('/', "\\/"), in_url.collect()] {
            if !spelling.is_empty() && !self.0.contains(&spelling) {
                self.0.push(spelling);
            }
        }
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn extend(&mut self, other: &Secrets) {
        other.0.iter().for_each(|secret| self.add(secret));
    }

    pub fn scrub(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| {
            let (mut clean, mut copied) = (String::new(), 0);
            for (start, _) in text.match_indices(secret.as_str()) {
                let end = start + secret.len();
                let in_word =
                    text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
                if secret.len() >= DISTINCTIVE_LENGTH || !in_word {
                    clean.extend([&text[copied..start], REDACTED]);
                    copied = end;
                }
            }
            clean + &text[copied..]
        })
    }

    /// Turns a server's text into something fit to print and save. It scrubs first, so that no cut splits a secret.
    pub fn clean(&self, text: &str) -> String {
        clip(&printable(&self.scrub(text)), LONGEST_MESSAGE)
    }

    /// Takes the values of credential-like keys out of `json`, and remembers them.
    pub fn take_from(&mut self, json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(|item| self.take_from(item)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    match value {
                        Value::String(text) if names_a_credential(key) => {
                            self.add(&std::mem::replace(text, REDACTED.into()))
                        }
                        _ => self.take_from(value),
                    }
                }
            }
            Value::String(text) => *text = self.scrub(text),
            _ => {}
        }
    }
}

/// Whether a field, header or query parameter of this name is likely to hold a credential.
pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    ["key", "token", "secret", "pass", "auth", "cookie", "sig", "credential"].iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn echoes_are_removed_in_each_spelling() {
        let mut secrets = Secrets::default();
        secrets.add("sk/abc\"def+1");
        let echoed = r#"xsk/abc"def+1 sk/abc\"def+1 sk\/abc\"def+1 sk%2Fabc%22def%2B1"#;
        assert_eq!(secrets.scrub(echoed), "x[redacted] [redacted] [redacted] [redacted]");
    }

    #[test]
    fn a_short_secret_leaves_words_whole() {
        let mut secrets = Secrets::default();
        secrets.add("key");
        assert_eq!(secrets.scrub("monkeys: bad 'key'"), "monkeys: bad '[redacted]'");
    }

    #[test]
    fn a_cut_never_leaves_half_a_secret() {
        let mut secrets = Secrets::default();
        secrets.add("MARKER-0123456789");
        assert!(!secrets.clean(&format!("{}MARKER-0123456789", "x".repeat(LONGEST_MESSAGE - 8))).contains("MARK"));
    }

    #[test]
    fn credentials_in_a_body_are_found_at_any_depth() {
        let (mut secrets, mut body) =
            (Secrets::default(), json!({"max_tokens": 5, "a": [{"api_key": "hunter2-long"}]}));
        secrets.take_from(&mut body);
        assert_eq!(body, json!({"max_tokens": 5, "a": [{"api_key": REDACTED}]}));
        assert_eq!(secrets.scrub("hunter2-long"), REDACTED);
    }
}
