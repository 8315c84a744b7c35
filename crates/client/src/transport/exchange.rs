//! One request and its response, apart from the socket that carries them.

use tokenlag_core::api::{Api, error_message};
use tokenlag_core::record::Outcome;
use tokenlag_core::record::reply::{Ending, Observed, ReadTiming, Reply};
use tokenlag_core::time::Nanos;

use super::http::{Head, Part, ResponseReader};

const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// What a successful response will hold.
#[derive(Clone, Copy)]
pub enum Expect {
    Reply {
        api: Api,
        keep_text: bool,
        /// Cancels a reply that runs on past this many tokens.
        max_tokens: Option<u32>,
        /// The vectors or scores that it must hold, if the API gives those.
        results: u32,
    },
    /// A body to hand back whole, such as a list of models.
    Document,
}

pub struct Call {
    /// A position in the driver's routes.
    pub route: usize,
    pub request: Vec<u8>,
    pub expect: Expect,
    pub deadline: Nanos,
}

#[derive(Debug, Default)]
pub struct Answer {
    /// How long a new connection took to open.
    pub connect: Option<Nanos>,
    pub sent: Option<Nanos>,
    pub end: Nanos,
    pub seen: Observed,
    pub document: Vec<u8>,
    /// This machine could not open a socket, which is no fault of the server's.
    pub out_of_sockets: bool,
}

enum Body {
    Reply(Box<Reply>),
    Collected(Vec<u8>),
}

pub struct Exchange {
    expect: Expect,
    reader: ResponseReader,
    response: Option<(Head, Body)>,
    /// Why the response can't be read.
    fault: Option<String>,
    /// Bytes came after the response's end, so the connection can't be reused.
    overran: bool,
    /// When the latest bytes of the response arrived.
    pub received_at: Option<Nanos>,
}

impl Exchange {
    pub fn new(expect: Expect) -> Self {
        let reader = ResponseReader::default();
        Self { expect, reader, response: None, fault: None, overran: false, received_at: None }
    }

    pub fn feed(&mut self, mut bytes: &[u8], arrival: ReadTiming) {
        self.received_at = Some(arrival.at);
        while self.fault.is_none() {
            match (self.reader.next(&mut bytes), &mut self.response) {
                (Ok(Some(Part::Head(head))), _) => self.begin(head),
                (Ok(Some(Part::Body(part))), Some((_, Body::Reply(reply)))) => reply.feed(part, arrival),
                (Ok(Some(Part::Body(part))), Some((_, Body::Collected(body)))) => body.extend_from_slice(part),
                (Ok(_), _) => break,
                (Err(fault), _) => self.fault = Some(fault.to_owned()),
            }
        }
        self.overran |= !bytes.is_empty();
    }

    fn begin(&mut self, head: Head) {
        let body = match self.expect {
            Expect::Reply { api, keep_text, results, .. } if is_success(&head) => {
                Body::Reply(Box::new(Reply::new(api, keep_text).expecting_results(results)))
            }
            _ => Body::Collected(Vec::new()),
        };
        let refusal = |name| format!("the response is compressed ({name}), which tokenlag does not accept");
        self.fault = head.encoding.as_ref().map(refusal);
        self.response = Some((head, body));
    }

    /// Notes that the peer's close was already there at the latest read.
    pub fn closed_with_read(&mut self) {
        if let Some((_, Body::Reply(reply))) = &mut self.response {
            reply.closed_with_read();
        }
    }

    pub fn reply(&self) -> Option<&Reply> {
        match &self.response {
            Some((_, Body::Reply(reply))) => Some(reply),
            _ => None,
        }
    }

    /// Whether no output has come yet.
    pub fn awaits_output(&self) -> bool {
        self.reply().is_none_or(|reply| reply.chunk_count() == 0)
    }

    /// Whether only HTTP framing is left to come.
    pub fn awaits_body_end(&self) -> bool {
        self.reply().is_some_and(Reply::has_ended)
    }

    /// How it ended, if nothing more needs to be read.
    pub fn ending(&self) -> Option<Ending> {
        match (&self.response, self.expect) {
            _ if self.fault.is_some() || self.reader.is_done() => Some(Ending::Closed(None)),
            (Some((_, Body::Reply(reply))), _) if reply.has_failed() => Some(Ending::Closed(None)),
            (Some((_, Body::Reply(reply))), Expect::Reply { max_tokens: Some(most), .. }) => {
                (reply.least_tokens() > most).then_some(Ending::Cancelled)
            }
            (Some((head, Body::Collected(body))), _) => {
                let limit = if is_success(head) { MAX_DOCUMENT_BYTES } else { MAX_ERROR_BODY_BYTES };
                (body.len() > limit).then(|| Ending::Closed(Some("it is longer than the limit of 16 MiB".to_owned())))
            }
            _ => None,
        }
    }

    /// How it ends when the peer closes now.
    pub fn ending_at_close(&self) -> Ending {
        Ending::Closed((!self.reader.ends_at_close()).then(|| "the server closed the connection".to_owned()))
    }

    /// Whether the connection may carry another request.
    pub fn leaves_connection_usable(&self) -> bool {
        self.reader.is_done() && !self.overran && self.response.as_ref().is_some_and(|(head, _)| head.keep_alive)
    }

    /// What was seen, and the document if one was expected.
    pub fn close(self, ending: Ending, was_sent: bool) -> (Observed, Vec<u8>) {
        let Some((head, body)) = self.response else {
            let ending = self.fault.map_or(ending, |fault| Ending::Closed(Some(fault)));
            return (failure_without_response(ending, was_sent), Vec::new());
        };
        let mut document = Vec::new();
        let mut seen = match (body, self.fault) {
            (Body::Collected(body), fault) if !is_success(&head) => {
                let redirect = head.location.map(|location| format!("redirected to {location}; give that URL"));
                let message =
                    redirect.or(fault.filter(|_| head.encoding.is_some())).unwrap_or_else(|| error_message(&body));
                Observed::failure(Outcome::HttpError, message)
            }
            (Body::Reply(reply), Some(fault)) if !reply.has_ended() => {
                Observed { outcome: Outcome::StreamError, error: Some(fault.into()), ..reply.close(ending) }
            }
            (Body::Reply(reply), _) => reply.close(ending),
            (Body::Collected(body), None) if ending == Ending::Closed(None) => {
                document = body;
                Observed::default()
            }
            (Body::Collected(_), fault) => {
                Observed::failure(Outcome::Truncated, fault.unwrap_or("the response was cut short".to_owned()))
            }
        };
        seen.usage.input = seen.usage.input.or(head.input_tokens);
        seen.http_status = Some(head.status);
        seen.retry_after = head.retry_after;
        seen.request_id = head.request_id.map(Into::into);
        (seen, document)
    }
}

fn is_success(head: &Head) -> bool {
    (200..300).contains(&head.status)
}

fn failure_without_response(ending: Ending, was_sent: bool) -> Observed {
    let (outcome, message) = match (ending, was_sent) {
        (Ending::Cancelled, _) => (Outcome::Cancelled, "stopped before the server answered".to_owned()),
        (Ending::TimedOut, true) => (Outcome::Timeout, "no response within --timeout".to_owned()),
        (Ending::TimedOut, false) => (Outcome::Timeout, "no connection within --timeout".to_owned()),
        (Ending::Closed(cause), true) => (Outcome::ConnectError, format!("no response: {}", cause.unwrap_or_default())),
        (Ending::Closed(cause), false) => (Outcome::ConnectError, cause.unwrap_or_default()),
    };
    Observed::failure(outcome, message)
}
