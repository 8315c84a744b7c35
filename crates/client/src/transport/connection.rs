//! One non-blocking connection: TCP, then a proxy's tunnel and TLS where the route has them.

use std::io::{self, BufRead, ErrorKind, Write};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;
use tokenlag_net::{Nanos, Received, Reordering, StampedReader};

use super::Route;
use super::http::{Part, ResponseReader};

/// The reader and buffer that all of a thread's connections share.
pub struct ReadContext {
    pub reader: StampedReader,
    buffer: Vec<u8>,
}

impl Default for ReadContext {
    fn default() -> Self {
        Self { reader: StampedReader::default(), buffer: vec![0; 64 << 10] }
    }
}

/// What a read found.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    /// There may be more to read now.
    More,
    /// Nothing more until the next readiness event.
    Drained,
    /// The peer has closed.
    Closed,
}

enum Stage {
    Connecting,
    Tunnelling(ResponseReader),
    Handshaking,
    Open,
}

pub struct Connection {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    stage: Stage,
    reordering: Reordering,
    /// Plain bytes to write, and how many of them have gone.
    outbox: Vec<u8>,
    written: usize,
}

impl Connection {
    pub fn start(route: &Route, registry: &Registry, token: Token) -> io::Result<Self> {
        let mut socket = tokenlag_net::connect(route.socket)?;
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            socket,
            tls: None,
            stage: Stage::Connecting,
            reordering: Reordering::default(),
            outbox: Vec::new(),
            written: 0,
        })
    }

    /// Advances connecting, tunnelling and TLS without blocking. Returns whether the connection is ready for a request.
    pub fn open(&mut self, route: &Route, context: &mut ReadContext) -> io::Result<bool> {
        loop {
            match &mut self.stage {
                Stage::Connecting => {
                    if self.socket.peer_addr().is_err() {
                        return self.socket.take_error()?.map_or(Ok(false), Err);
                    }
                    match &route.tunnel {
                        Some(request) => {
                            (self.outbox, self.stage) = (request.to_vec(), Stage::Tunnelling(ResponseReader::default()))
                        }
                        None => self.start_tls(route)?,
                    }
                }
                Stage::Tunnelling(response) => {
                    let (mut response, mut answer) = (std::mem::take(response), Ok(None));
                    let flow = self.open_step(context, |mut bytes| {
                        answer = response.next(&mut bytes).map(|part| match part {
                            Some(Part::Head(head)) => Some(head.status),
                            _ => None,
                        })
                    })?;
                    self.stage = Stage::Tunnelling(response);
                    match answer.map_err(io::Error::other)? {
                        Some(200..300) => self.start_tls(route)?,
                        Some(status) => {
                            return Err(io::Error::other(format!("the proxy refused a tunnel with HTTP {status}")));
                        }
                        None if flow == Flow::Drained => return Ok(false),
                        None => {}
                    }
                }
                Stage::Handshaking => {
                    let flow = self.open_step(context, |_| {})?;
                    if self.tls.as_ref().is_none_or(|tls| !tls.is_handshaking()) {
                        self.stage = Stage::Open;
                    } else if flow == Flow::Drained {
                        return Ok(false);
                    }
                }
                Stage::Open => return Ok(true),
            }
        }
    }

    fn open_step(&mut self, context: &mut ReadContext, mut take: impl FnMut(&[u8])) -> io::Result<Flow> {
        self.flush()?;
        let mut got_data = false;
        let flow = self.read(context, true, None, &mut |bytes, _| {
            got_data = true;
            take(bytes);
        })?;
        if flow == Flow::Closed && !got_data {
            let message = "the other side closed the connection while it was being set up";
            return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
        }
        self.flush()?;
        Ok(flow)
    }

    fn start_tls(&mut self, route: &Route) -> io::Result<()> {
        let Some(settings) = &route.tls else {
            self.stage = Stage::Open;
            return Ok(());
        };
        let mut tls =
            ClientConnection::new(settings.config.clone(), settings.name.clone()).map_err(io::Error::other)?;
        tls.set_buffer_limit(None);
        (self.tls, self.stage) = (Some(Box::new(tls)), Stage::Handshaking);
        Ok(())
    }

    /// Starts writing `request`. Returns the instant just before its first byte was written, with the write's result.
    pub fn send(&mut self, request: Vec<u8>) -> (Nanos, io::Result<()>) {
        // Encrypting comes first, so that its cost is not taken for the server's.
        let encrypted = self.tls.as_mut().map_or(Ok(()), |tls| tls.writer().write_all(&request));
        (self.written, self.outbox) = (if self.tls.is_some() { request.len() } else { 0 }, request);
        (tokenlag_net::now(), encrypted.and_then(|()| self.flush()))
    }

    /// Writes what the socket will take.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.has_unwritten() {
            let result = match &mut self.tls {
                Some(tls) => tls.write_tls(&mut self.socket),
                None => self.socket.write(&self.outbox[self.written..]).inspect(|count| self.written += count),
            };
            match result {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                other => other?,
            };
        }
        Ok(())
    }

    pub fn has_unwritten(&self) -> bool {
        self.written < self.outbox.len() || self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Whether the peer's close came before the whole request did. Its close acknowledges all that it had received.
    pub fn closed_before_request(&self) -> bool {
        tokenlag_net::unacknowledged_bytes(&self.socket).is_some_and(|count| count > 0)
    }

    /// Gives the request back, to be freed or sent again.
    pub fn take_request(&mut self) -> Vec<u8> {
        self.written = 0;
        std::mem::take(&mut self.outbox)
    }

    /// Reads once and passes on the plain bytes. With `closing`, a short read is not taken to be the last.
    pub fn read(
        &mut self,
        context: &mut ReadContext,
        closing: bool,
        readable_at: Option<Nanos>,
        take: &mut impl FnMut(&[u8], Received),
    ) -> io::Result<Flow> {
        let received = match context.reader.read(&self.socket, &mut context.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Drained),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Flow::More),
            Ok(received) if received.count == 0 => return Ok(Flow::Closed),
            other => self.reordering.correct(&self.socket, other?, readable_at),
        };
        let mut bytes = &context.buffer[..received.count];
        let flow = if received.drained && !closing { Flow::Drained } else { Flow::More };
        let Some(tls) = &mut self.tls else {
            take(bytes, received);
            return Ok(flow);
        };
        while !bytes.is_empty() {
            tls.read_tls(&mut bytes)?;
            let state = tls.process_new_packets().map_err(explain_tls)?;
            let mut plain = tls.reader();
            while let Ok(piece @ [_, ..]) = plain.fill_buf() {
                let count = piece.len();
                take(piece, received);
                plain.consume(count);
            }
            if state.peer_has_closed() {
                return Ok(Flow::Closed);
            }
        }
        Ok(flow)
    }
}

fn explain_tls(error: rustls::Error) -> io::Error {
    let advice = match error {
        rustls::Error::InvalidCertificate(_) => "; pass its CA with --ca-cert, or --insecure to skip the check",
        rustls::Error::InvalidMessage(_) => "; if the server speaks plain HTTP, start the URL with http://",
        _ => "",
    };
    io::Error::other(format!("TLS failed: {error}{advice}"))
}
