//! Moves bytes between sockets and the service, and wakes for each of the model's events.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Token};
use slab::Slab;
use tokenlag_net::{Nanos, Poller, StampedReader, now};

use super::reply::{NextAction, Reply, error_response};
use super::service::{Routed, Service};
use super::{Config, request};

const LISTENER: Token = Token(usize::MAX - 1);
/// How often to look at the stop flag.
const MAX_SLEEP: Nanos = 20_000_000;
/// A bounded batch, so that new requests are still read when the server is behind.
const MAX_EVENTS_AT_ONCE: usize = 256;

struct Connection {
    socket: TcpStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    reply: Option<Reply>,
}

impl Connection {
    /// Writes what the socket will take. Returns false if the peer has gone.
    fn flush(&mut self) -> bool {
        while !self.outbox.is_empty() {
            match self.socket.write(&self.outbox) {
                Ok(count) => _ = self.outbox.drain(..count),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        true
    }
}

pub struct EventLoop {
    service: Service,
    listener: TcpListener,
    poller: Poller,
    reader: StampedReader,
    connections: Slab<Connection>,
    connection_of_job: HashMap<u64, usize>,
}

impl EventLoop {
    pub fn new(config: Config, mut listener: TcpListener) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (reader, connections, connection_of_job) = Default::default();
        Ok(Self { service: Service::new(config), listener, poller, reader, connections, connection_of_job })
    }

    pub fn run(mut self, stop: &AtomicBool) -> io::Result<()> {
        let mut events = Events::with_capacity(4096);
        let mut buffer = vec![0; 64 << 10];
        let mut tokens = Vec::new();
        while !stop.load(Ordering::Relaxed) {
            self.poller
                .wait(&mut events, self.service.fleet.next_event().unwrap_or(Nanos::MAX).min(now() + MAX_SLEEP))?;
            for _ in 0..MAX_EVENTS_AT_ONCE {
                if self.service.fleet.next_event().is_none_or(|at| at > now()) {
                    break;
                }
                self.service.fleet.advance(&mut |token| tokens.push(token));
                for token in tokens.drain(..) {
                    self.deliver(token)?;
                }
            }
            self.reader.check_clock();
            for event in &events {
                match event.token() {
                    Poller::ALARM => {}
                    LISTENER => self.accept()?,
                    Token(key) => self.serve(key, event.is_read_closed(), &mut buffer)?,
                }
            }
            self.service.flush_log()?;
        }
        let open: Vec<usize> = self.connections.iter().map(|(key, _)| key).collect();
        for key in open {
            self.proceed(key, NextAction::Close)?;
        }
        self.service.flush_log()
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Ok((mut socket, _)) = self.listener.accept() {
            let _ = socket.set_nodelay(true);
            let token = Token(self.connections.vacant_key());
            self.poller.registry().register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
            self.connections.insert(Connection { socket, inbox: Vec::new(), outbox: Vec::new(), reply: None });
        }
        Ok(())
    }

    fn serve(&mut self, key: usize, closing: bool, buffer: &mut [u8]) -> io::Result<()> {
        while let Some(connection) = self.connections.get_mut(key) {
            match self.reader.read(&connection.socket, buffer) {
                Ok(received) if received.count > 0 && connection.reply.is_none() => {
                    connection.inbox.extend_from_slice(&buffer[..received.count]);
                    self.answer(key, received.at)?;
                    if received.drained && !closing {
                        break;
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // The peer has gone, or sent a request in the middle of a reply.
                _ => return self.proceed(key, NextAction::Close),
            }
        }
        self.proceed(key, NextAction::GoOn)
    }

    fn answer(&mut self, key: usize, arrived: Nanos) -> io::Result<()> {
        let connection = &mut self.connections[key];
        let request = request::take(&mut connection.inbox);
        let then = match request.map(|request| Some(self.service.route(&request?, arrived))) {
            Ok(None) => return Ok(()),
            Ok(Some(Routed::Response(bytes))) => {
                connection.outbox.extend(bytes);
                NextAction::GoOn
            }
            Ok(Some(Routed::Generation(reply))) => {
                let reply = connection.reply.insert(*reply);
                let then = reply.begin(&mut connection.outbox);
                if then == NextAction::GoOn {
                    self.connection_of_job.insert(reply.job.id, key);
                    self.service.fleet.submit(reply.job, arrived);
                }
                then
            }
            Err(message) => {
                connection.outbox.extend(error_response("400 Bad Request", message));
                NextAction::Close
            }
        };
        self.proceed(key, then)
    }

    fn deliver(&mut self, token: tokenlag_model::scheduler::Token) -> io::Result<()> {
        let Some(&key) = self.connection_of_job.get(&token.job) else { return Ok(()) };
        let Connection { reply: Some(reply), outbox, .. } = &mut self.connections[key] else { return Ok(()) };
        self.service.counters.add(&reply.job, &mut reply.progress, token);
        let then = reply.add(token, outbox);
        self.proceed(key, then)
    }

    /// Writes what is waiting, and then does as `then` says.
    fn proceed(&mut self, key: usize, then: NextAction) -> io::Result<()> {
        let Some(connection) = self.connections.get_mut(key) else { return Ok(()) };
        let then = if connection.flush() { then } else { NextAction::Close };
        connection.reply.iter_mut().for_each(Reply::note_written);
        if let (NextAction::Hang, Some(reply)) = (then, &connection.reply) {
            self.service.fleet.cancel(&reply.job, tokenlag_net::now());
        }
        if let Some(reply) = connection.reply.take_if(|_| matches!(then, NextAction::Finish | NextAction::Close)) {
            if reply.resets() {
                let _ = socket2::SockRef::from(&connection.socket).set_linger(Some(Duration::ZERO));
            }
            self.connection_of_job.remove(&reply.job.id);
            self.service.retire(reply)?;
        }
        if then == NextAction::Close {
            self.connections.remove(key);
        }
        Ok(())
    }
}
