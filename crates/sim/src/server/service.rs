//! The routes, and the state that outlives a connection: the model, its cache, its counters and the log.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};
use tokenlag_net::Nanos;

use super::Config;
use super::faults::FaultPicker;
use super::metrics::{self, Counters};
use super::reply::{Reply, error_response, whole_response};
use super::request::{HttpRequest, ReplyOptions, blocks, prompt_tokens};
use crate::model::{Job, Model, PrefixCache};

pub enum Routed {
    Response(Vec<u8>),
    Generation(Reply),
}

pub struct Service {
    pub model: Box<dyn Model + Send>,
    pub counters: Counters,
    model_name: String,
    context_tokens: u32,
    cache: PrefixCache,
    fault_picker: FaultPicker,
    next_id: u64,
    log: Option<BufWriter<File>>,
    unix_offset: Nanos,
}

impl Service {
    pub fn new(config: Config) -> Self {
        Self {
            model: config.unevenness.applied_to(config.speed.model()),
            counters: Counters::default(),
            model_name: config.model_name,
            context_tokens: config.context_tokens,
            cache: PrefixCache::new(config.prefix_cache_tokens),
            fault_picker: FaultPicker::new(config.faults, config.seed),
            next_id: 0,
            log: config.log.map(BufWriter::new),
            unix_offset: tokenlag_net::unix_offset(),
        }
    }

    pub fn route(&mut self, request: &HttpRequest, arrived: Nanos) -> Routed {
        let found = |content_type: &str, body: &str| Routed::Response(whole_response("200 OK", content_type, body));
        match (request.method.as_str(), request.path.as_str()) {
            ("POST", "/v1/chat/completions") => self.generate(&request.body, true, arrived),
            ("POST", "/v1/completions") => self.generate(&request.body, false, arrived),
            ("GET", "/v1/models") => {
                let model = json!({"id": self.model_name, "object": "model", "owned_by": "tokenlag-sim", "max_model_len": self.context_tokens});
                found("application/json", &json!({"object": "list", "data": [model]}).to_string())
            }
            ("GET", "/metrics") => found(
                "text/plain; version=0.0.4",
                &metrics::page(&self.model_name, self.model.gauges(), &self.counters),
            ),
            ("GET", "/health") => found("application/json", "{}"),
            _ => Routed::Response(error_response(
                "404 Not Found",
                "the simulator serves /v1/chat/completions and /v1/completions",
            )),
        }
    }

    fn generate(&mut self, body: &[u8], chat: bool, arrived: Nanos) -> Routed {
        let bad = |message: &str| Routed::Response(error_response("400 Bad Request", message));
        let Ok(body) = serde_json::from_slice::<Value>(body) else { return bad("the body is not JSON") };
        if let Some(name) = body["model"].as_str().filter(|name| *name != self.model_name) {
            return Routed::Response(error_response("404 Not Found", &format!("the model `{name}` does not exist")));
        }
        let (options, prompt) = match (ReplyOptions::read(&body, chat), prompt_tokens(&body, chat)) {
            (Ok(options), Ok(prompt)) => (options, prompt),
            (Err(message), _) | (_, Err(message)) => return bad(message),
        };
        let needed = prompt.len() as u64 + u64::from(options.output_tokens);
        if needed > u64::from(self.context_tokens) {
            return bad(&format!("the request needs {needed} tokens but the context holds {}", self.context_tokens));
        }
        let (prompt_tokens, output_tokens) = (prompt.len() as u32, options.output_tokens);
        let job = Job { id: self.next_id, prompt_tokens, output_tokens, ..Job::default() };
        let job = self.cache.look_up_and_store(job, &blocks(&prompt));
        self.next_id += 1;
        self.counters.prompt_tokens += u64::from(job.prompt_tokens);
        self.counters.cached_tokens += u64::from(job.cached_tokens);
        Routed::Generation(Reply::new(job, options, self.fault_picker.roll(), arrived, &self.model_name))
    }

    /// Logs a reply that has ended in any way, and frees its place.
    pub fn retire(&mut self, reply: Reply) -> io::Result<()> {
        if reply.is_complete() {
            self.counters.successes += 1;
        } else {
            self.model.cancel(reply.job.id);
        }
        let Some(log) = &mut self.log else { return Ok(()) };
        serde_json::to_writer(&mut *log, &reply.into_log_line(self.unix_offset))?;
        log.write_all(b"\n")
    }

    pub fn flush_log(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), Write::flush)
    }
}
