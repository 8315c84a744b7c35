//! The routes, and the state that outlives a connection: the model, its cache, its counters and the log.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokenlag_model::scheduler::{Balancer, Fleet, Incoming, Job, PrefixCache, Speed, USUAL_CACHE_TOKENS, Unevenness};
use tokenlag_net::Nanos;

use super::faults::{Fault, FaultPicker};
use super::metrics::Counters;
use super::pooling::{Pooling, PoolingApi};
use super::reply::{Reply, error_response, whole_response};
use super::request::{HttpRequest, ReplyOptions, blocks, prompt_tokens, session};

const CHAT: &str = "/v1/chat/completions";

pub struct Config {
    pub address: SocketAddr,
    pub model_name: String,
    /// Further names for the same model.
    pub adapters: Vec<String>,
    pub speed: Speed,
    /// Each engine's share of `speed`. There must be one.
    pub engine_speeds: Vec<f64>,
    pub balancer: Balancer,
    pub unevenness: Unevenness,
    pub context_tokens: u32,
    /// Zero turns the prefix cache off.
    pub prefix_cache_tokens: u64,
    /// Each fault and the share of requests that get it.
    pub faults: Vec<(Fault, f64)>,
    pub seed: u64,
    /// Gets one [`LogLine`](super::LogLine) for each generation request.
    pub log: Option<File>,
}

impl Config {
    /// A faultless server on a free loopback port.
    pub fn new(speed: Speed) -> Self {
        Self {
            address: ([127, 0, 0, 1], 0).into(),
            model_name: "sim".to_owned(),
            adapters: Vec::new(),
            speed,
            engine_speeds: vec![1.0],
            balancer: Balancer::default(),
            unevenness: Unevenness::default(),
            context_tokens: 262_144,
            prefix_cache_tokens: USUAL_CACHE_TOKENS,
            faults: Vec::new(),
            seed: 0,
            log: None,
        }
    }
}

pub enum Routed {
    Response(Vec<u8>),
    Generation(Box<Reply>),
}

pub struct Service {
    pub fleet: Fleet,
    pub counters: Counters,
    model_name: String,
    adapters: Vec<String>,
    context_tokens: u32,
    fault_picker: FaultPicker,
    next_id: u64,
    log: Option<BufWriter<File>>,
    unix_offset: Nanos,
}

impl Service {
    pub fn new(config: Config) -> Self {
        let scheduler = config.speed.scheduler();
        let cache = PrefixCache::new(config.prefix_cache_tokens).in_blocks_of(scheduler.block_size);
        let engines = config.engine_speeds.iter().map(|&own| config.unevenness.applied_to(config.speed.model_at(own)));
        Self {
            fleet: Fleet::new(engines.collect(), scheduler.lockstep_ranks, &cache, config.balancer.policy(config.seed)),
            counters: Counters::default(),
            model_name: config.model_name,
            adapters: config.adapters,
            context_tokens: config.context_tokens,

            fault_picker: FaultPicker::new(config.faults, config.seed),
            next_id: 0,
            log: config.log.map(BufWriter::new),
            unix_offset: tokenlag_net::unix_offset(),
        }
    }

    pub fn route(&mut self, request: &HttpRequest, arrived: Nanos) -> Routed {
        let found = |content_type: &str, body: &str| Routed::Response(whole_response("200 OK", content_type, body));
        let found_json = |body: Value| found("application/json", &body.to_string());
        match (request.method.as_str(), request.path.as_str()) {
            ("POST", path) if [CHAT, "/v1/completions"].contains(&path) || PoolingApi::at(path).is_some() => self
                .accept(path, &request.body, arrived)
                .map_or_else(Routed::Response, |reply| Routed::Generation(Box::new(reply))),
            ("GET", "/api/tags") => found_json(json!({"models": [{"name": self.model_name}]})),
            ("GET", "/info") => found_json(json!({"model_id": self.model_name})),
            ("GET", "/v1/models") => {
                let model = |id: &String| json!({"id": id, "object": "model", "root": self.model_name, "owned_by": "tokenlag-sim", "max_model_len": self.context_tokens});
                let models: Value = [&self.model_name].into_iter().chain(&self.adapters).map(model).collect();
                found_json(json!({"object": "list", "data": models}))
            }
            ("GET", "/metrics") => {
                let page = self.counters.page(&self.model_name, self.fleet.gauges());
                found("text/plain; version=0.0.4", &page)
            }
            ("GET", "/health") => found_json(json!({})),
            _ => Routed::Response(error_response(
                "404 Not Found",
                "the simulator serves /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/rerank",
            )),
        }
    }

    /// The error is a whole response.
    fn accept(&mut self, path: &str, body: &[u8], arrived: Nanos) -> Result<Reply, Vec<u8>> {
        let body: Value = serde_json::from_slice(body).map_err(|_| bad_request("the body is not JSON"))?;
        let name = body["model"].as_str().unwrap_or(&self.model_name).to_owned();
        if name != self.model_name && !self.adapters.contains(&name) {
            return Err(error_response("404 Not Found", &format!("the model `{name}` does not exist")));
        }
        let reply = match PoolingApi::at(path) {
            Some(form) => self.pool(&body, form, &name, arrived),
            None => self.generate(&body, path == CHAT, &name, arrived),
        }?;
        self.next_id += 1;
        Ok(reply)
    }

    fn generate(&mut self, body: &Value, chat: bool, name: &str, arrived: Nanos) -> Result<Reply, Vec<u8>> {
        let options = ReplyOptions::read(body, chat).map_err(bad_request)?;
        let prompt = prompt_tokens(body, chat).map_err(bad_request)?;
        self.expect_room(prompt.len() as u64 + u64::from(options.output_tokens))?;
        let (prompt_tokens, output_tokens) = (prompt.len() as u32, options.output_tokens);
        let job = Job { id: self.next_id, prompt_tokens, output_tokens, ..Job::default() };
        let job = self.fleet.route(job, Incoming { prompt: &blocks(&prompt), session: session(body) });
        Ok(Reply::new(job, options, self.fault_picker.roll(), arrived, name))
    }

    fn pool(&mut self, body: &Value, form: PoolingApi, name: &str, arrived: Nanos) -> Result<Reply, Vec<u8>> {
        let mut pooling = Pooling::read(body, form).map_err(|message| bad_request(&message))?;
        self.expect_room(pooling.longest_tokens.into())?;
        let fault = self.fault_picker.roll();
        if fault == Some(Fault::Empty) {
            pooling.results = 0;
        }
        let job = Job { id: self.next_id, prompt_tokens: pooling.tokens, output_tokens: 1, ..Job::default() };
        let job = self.fleet.route(job, Incoming { prompt: &[], session: self.next_id });
        let mut reply = Reply::new(job, ReplyOptions::POOLING, fault, arrived, name);
        reply.results = Some(pooling.reply(name));
        Ok(reply)
    }

    fn expect_room(&self, needed: u64) -> Result<(), Vec<u8>> {
        let message = || format!("the request needs {needed} tokens but the context holds {}", self.context_tokens);
        if needed > self.context_tokens.into() { Err(bad_request(&message())) } else { Ok(()) }
    }

    /// Logs a reply that has ended in any way, and removes it from the scheduler.
    pub fn retire(&mut self, reply: Reply) -> io::Result<()> {
        self.counters.successes += u64::from(reply.is_complete());
        self.fleet.release(&reply.job, (!reply.is_complete()).then(tokenlag_net::now));
        let Some(log) = &mut self.log else { return Ok(()) };
        serde_json::to_writer(&mut *log, &reply.into_log_line(self.unix_offset))?;
        log.write_all(b"\n")
    }

    pub fn flush_log(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), Write::flush)
    }
}

fn bad_request(message: &str) -> Vec<u8> {
    error_response("400 Bad Request", message)
}
