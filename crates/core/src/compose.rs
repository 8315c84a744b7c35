//! Builds request bodies: a planned request, in one server's dialect, with the user's changes last.

use serde_json::{Value, json};

use crate::api::{Request, merge};
use crate::manifest::Server;
use crate::plan::Planned;
use crate::prompt::Vocabulary;

/// All that is the same for every request of a run. It may hold secrets, in `extra_body`.
#[derive(Clone)]
pub struct Composer {
    pub vocabulary: Vocabulary,
    pub salt: u64,
    pub stream: bool,
    pub extra_body: Option<Value>,
}

impl Composer {
    pub fn prompt(&self, planned: &Planned, server: &Server) -> String {
        self.vocabulary.prompt(self.salt, planned, server.calibration.words_for(planned.input_tokens))
    }

    pub fn body(&self, planned: &Planned, server: &Server) -> Vec<u8> {
        let mut body = server.api.body(&Request {
            model: &server.model,
            messages: &[json!({"role": "user", "content": self.prompt(planned, server)})],
            output_tokens: planned.output_tokens,
            stream: self.stream,
            dialect: &server.dialect,
        });
        if let Some(patch) = &self.extra_body {
            merge(&mut body, patch);
        }
        body.to_string().into_bytes()
    }
}
