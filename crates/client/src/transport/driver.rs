//! Carries any number of calls on one thread, without ever blocking on one of them.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use mio::{Events, Token};
use slab::Slab;
use tokenlag_core::record::reply::{Ending, ReadTiming, Reply};
use tokenlag_core::time::{MILLISECOND, Nanos};
use tokenlag_net::{Poller, Received, StampedReader, now, prefetch};

use super::Route;
use super::connection::{Connection, Flow, ReadContext};
use super::exchange::{Answer, Call, Exchange, Expect};
use super::pool::{MAX_IDLE, Pool, Reuse, SETTLING};
use super::read_lag::ReadLagBound;
use super::ready_queue::{Ready, ReadyQueue};
use super::spare::Spare;

/// The longest sleep. Waking this often shows when the thread has been kept from running.
const HEARTBEAT: Nanos = 10 * MILLISECOND;
/// How long to wait for the end of the HTTP body after the API's end marker, to keep the connection.
const BODY_END_TIMEOUT: Nanos = 50 * MILLISECOND;
/// How often a long round of serving ready connections polls again for first chunks.
const REPOLL_INTERVAL: Nanos = MILLISECOND;
/// After this long a round polls no more, so that it ends and deadlines are kept whatever the server sends.
const MAX_ROUND: Nanos = 250 * MILLISECOND;
/// A thread that is kept from running this long has been paused, as by Ctrl-Z or a frozen container.
const MIN_PAUSE: Nanos = 200 * MILLISECOND;
/// With this many calls, a thread that is woken for chunk after chunk looks only this often. Waking costs as much as
/// a read, and the kernel stamps each chunk anyway.
const COALESCING: (usize, Nanos) = (32, MILLISECOND / 8);
/// One flooding connection gives way to the others after this many reads.
const MAX_READS_AT_ONCE: usize = 4;

struct Slot<T> {
    connection: Connection,
    route: usize,
    /// When its call times out, or when it has been idle too long.
    deadline: Nanos,
    /// When its last response ended, if it has had one.
    idle_since: Option<Nanos>,
    active: Option<Active<T>>,
}

struct Active<T> {
    tag: T,
    expect: Expect,
    exchange: Exchange,
    /// The request, until the connection is ready for it.
    unsent: Vec<u8>,
    /// When connecting began. `None` on a reused connection.
    dialled: Option<Nanos>,
    sent: Option<Nanos>,
}

/// `T` is the caller's tag for a call, handed back with its answer.
pub struct Driver<T> {
    poller: Poller,
    events: Events,
    context: ReadContext,
    routes: Vec<Route>,
    pools: Vec<Pool>,
    spares: Vec<Spare>,
    slots: Slab<Slot<T>>,
    deadlines: BTreeSet<(Nanos, usize)>,
    ready_queue: ReadyQueue,
    answers: VecDeque<(T, Answer)>,
    in_flight: usize,
    /// When the round began.
    woke_at: Nanos,
    polled_at: Nanos,
    read_lag: ReadLagBound,
    slept: Nanos,
    /// Whether the latest sleep was soon ended by a chunk.
    is_dense: bool,
    /// When the latest piece of work began.
    turned_at: Nanos,
    longest_pause: Nanos,
}

impl<T> Driver<T> {
    pub fn new(routes: Vec<Route>) -> io::Result<Self> {
        Ok(Self {
            poller: Poller::new()?,
            events: Events::with_capacity(4096),
            context: ReadContext::default(),
            pools: routes.iter().map(|route| Pool::new(route.reuse)).collect(),
            spares: vec![Spare::default(); routes.len()],
            routes,
            slots: Slab::new(),
            deadlines: BTreeSet::new(),
            ready_queue: ReadyQueue::default(),
            answers: VecDeque::new(),
            in_flight: 0,
            woke_at: now(),
            polled_at: now(),
            read_lag: ReadLagBound::new(now()),
            slept: 0,
            is_dense: false,
            turned_at: Nanos::MAX,
            longest_pause: 0,
        })
    }

    /// Prepares a driver that has been idle for another run, keeping the connections that have not expired.
    pub fn resume(&mut self) {
        let now = now();
        while let Some(&(_, key)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.close(key);
        }
        self.context.reader = StampedReader::default();
        self.read_lag = ReadLagBound::new(now);
        (self.slept, self.longest_pause, self.turned_at) = (0, 0, Nanos::MAX);
    }

    /// Calls that have been started and whose answers have not been taken.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How long it has spent asleep.
    pub fn slept(&self) -> Nanos {
        self.slept
    }

    pub fn longest_pause(&self) -> Nanos {
        self.longest_pause
    }

    pub fn clock_steps(&self) -> u32 {
        self.context.reader.clock_steps()
    }

    pub fn next_answer(&mut self) -> Option<(T, Answer)> {
        self.answers.pop_front().inspect(|_| self.in_flight -= 1)
    }

    pub fn start(&mut self, call: Call, tag: T) {
        self.in_flight += 1;
        let Call { route, request, expect, deadline } = call;
        let active =
            Active { tag, expect, exchange: Exchange::new(expect), unsent: request, dialled: None, sent: None };
        if let Some(key) = self.spares[route].take_open().filter(|&key| self.is_still_open(key)) {
            self.send_on(key, active, deadline);
            // A single-threaded server serves the spare only once the used connection has closed.
            if let Some((_, used)) = self.pools[route].take(now()) {
                self.close(used);
            }
            return;
        }
        while let Some((_, key)) = self.pools[route].take(now()) {
            if self.is_still_open(key) {
                return self.send_on(key, active, deadline);
            }
        }
        if let Some((_, surplus)) = self.pools[route].take_surplus() {
            self.close(surplus);
        }
        self.dial(route, active, deadline);
    }

    /// Starts to open a [`Spare`] if one is due. A server that does not keep connections gets new ones anyway.
    pub fn dial_spare(&mut self, route: usize) {
        let now = now();
        if self.pools[route].reuse() != Reuse::AtOnce || !self.spares[route].is_wanted(now, self.in_flight) {
            return;
        }
        self.spares[route] = Spare::dialled(self.connect(route, now + MAX_IDLE).ok(), now);
    }

    fn send_on(&mut self, key: usize, active: Active<T>, deadline: Nanos) {
        self.slots[key].active = Some(active);
        self.set_deadline(key, deadline);
        self.write(key);
    }

    fn connect(&mut self, route: usize, deadline: Nanos) -> io::Result<usize> {
        let key = self.slots.vacant_key();
        let connection = Connection::start(&self.routes[route], self.poller.registry(), Token(key))?;
        self.deadlines.insert((deadline, key));
        Ok(self.slots.insert(Slot { connection, route, deadline, idle_since: None, active: None }))
    }

    /// Does one small piece of work, or sleeps until there is some or until `wake_by`.
    /// The caller runs between pieces, because a timestamp corrects a late read but nothing corrects a late send.
    pub fn turn(&mut self, wake_by: Nanos) -> io::Result<()> {
        self.allow_for_pause();
        if let Some(ready) = self.ready_queue.pop() {
            self.warm_cache(ready);
            self.serve(ready);
            if !self.ready_queue.is_round_over() {
                return self.poll_mid_round();
            }
        }
        // Only deadlines from before the last poll, so that a reply that was already there is read first.
        while let Some(&(_, key)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= self.woke_at) {
            self.finish(key, Ending::TimedOut);
        }
        if self.answers.is_empty() { self.sleep(wake_by) } else { Ok(()) }
    }

    pub fn cancel_all(&mut self) {
        while let Some(&(_, key)) = self.deadlines.first() {
            self.finish(key, Ending::Cancelled);
        }
    }

    /// Waits to see whether the server keeps the connection of the last call on the first route.
    pub fn watch_for_close(&mut self) -> io::Result<Reuse> {
        let until = now() + SETTLING;
        while now() < until && !self.slots.is_empty() {
            self.turn(until)?;
        }
        if let Some((_, key)) = self.pools[0].take(until) {
            self.is_still_open(key);
        }
        Ok(self.pools[0].reuse())
    }

    /// Time in which this thread could not run is not the server's, so it counts towards no timeout.
    fn allow_for_pause(&mut self) {
        let now = now();
        let pause = now.saturating_sub(std::mem::replace(&mut self.turned_at, now));
        if pause < MIN_PAUSE {
            return;
        }
        self.longest_pause = self.longest_pause.max(pause);
        for (deadline, key) in self.deadlines.clone() {
            if self.slots[key].active.is_some() {
                self.set_deadline(key, deadline + pause);
            }
        }
    }

    fn sleep(&mut self, wake_by: Nanos) -> io::Result<()> {
        let (mut began, (least_calls, interval)) = (now(), COALESCING);
        let pause = self.woke_at + interval - began;
        if self.is_dense && self.in_flight >= least_calls && pause > 0 && wake_by > began + 2 * interval {
            // It is not listening meanwhile, so this counts towards the bound on a read's lag.
            std::thread::sleep(Duration::from_nanos(pause as u64));
            let paused_at = std::mem::replace(&mut began, now());
            self.slept += began - paused_at;
        }
        let next_deadline = self.deadlines.first().map_or(Nanos::MAX, |(deadline, _)| *deadline);
        let longest = if self.ready_queue.has_deferred() || !self.read_lag.may_sleep(began) { 0 } else { HEARTBEAT };
        let until = wake_by.min(next_deadline).min(began + longest).max(began);
        self.poller.wait(&mut self.events, until)?;
        let woke_at = now();
        self.slept += woke_at - began;
        self.is_dense = woke_at - began < interval && !self.events.is_empty();
        self.read_lag.polled(began, until, woke_at);
        self.woke_at = woke_at;
        self.take_events(woke_at, ReadyQueue::add);
        self.ready_queue.begin_round();
        Ok(())
    }

    /// Polls in the middle of a round that has gone on long.
    fn poll_mid_round(&mut self) -> io::Result<()> {
        if self.turned_at - self.polled_at >= REPOLL_INTERVAL && self.turned_at - self.woke_at < MAX_ROUND {
            self.poller.wait(&mut self.events, self.turned_at)?;
            self.take_events(now(), ReadyQueue::defer);
        }
        Ok(())
    }

    fn take_events(&mut self, now: Nanos, take_ordinary: fn(&mut ReadyQueue, Ready)) {
        self.polled_at = now;
        self.context.reader.check_clock();
        for event in self.events.iter().filter(|event| event.token() != Poller::ALARM) {
            let closing = event.is_read_closed() || event.is_error();
            let ready = Ready { key: event.token().0, closing, readable_at: event.is_readable().then_some(now) };
            let take = if self.ready_queue.awaits_output(ready.key) { ReadyQueue::add_urgent } else { take_ordinary };
            take(&mut self.ready_queue, ready);
        }
    }

    fn dial(&mut self, route: usize, mut active: Active<T>, deadline: Nanos) {
        active.dialled = Some(now());
        match self.connect(route, deadline) {
            Ok(key) => self.send_on(key, active, deadline),
            Err(error) if is_out_of_sockets(&error) => {
                let idle = self.pools.iter_mut().find_map(|pool| Some(pool.take(Nanos::MAX)?.1));
                if let Some(unused) = idle.or(self.spares.iter().find_map(|spare| spare.key)) {
                    self.close(unused);
                    return self.dial(route, active, deadline);
                }
                let (tag, mut answer) = active.answer(Ending::Cancelled);
                answer.seen.error = Some(format!("this machine could not open another connection: {error}").into());
                self.answers.push_back((tag, Answer { out_of_sockets: true, ..answer }));
            }
            Err(error) => self.answers.push_back(active.answer(Ending::Closed(Some(error.to_string())))),
        }
    }

    /// A stream's state has left the processor's cache by its next chunk. Fetching it while the kernel reads is free,
    /// where waiting for each part in turn would be most of the time spent outside the kernel.
    fn warm_cache(&self, ready: Ready) {
        let reply_of = |key: usize| self.slots.get(key)?.active.as_ref()?.exchange.reply();
        if let Some(Ready { key, .. }) = self.ready_queue.peek() {
            self.slots.get(key).into_iter().for_each(|slot| prefetch(memory_of(slot)));
            reply_of(key).into_iter().for_each(|reply| prefetch(memory_of(reply)));
        }
        for memory in reply_of(ready.key).into_iter().flat_map(Reply::working_set) {
            prefetch(memory);
        }
    }

    /// Events are only hints: the slot may since have been closed, or given to another connection.
    fn serve(&mut self, ready: Ready) {
        let key = ready.key;
        match self.slots.get(key).map(|slot| (slot.active.as_ref(), slot.connection.has_unwritten())) {
            None => {}
            Some((None, _)) => self.serve_idle(key),
            Some((Some(Active { sent: None, .. }), _)) => self.write(key),
            Some((Some(_), has_unwritten)) => {
                // A failed write shows in the read, which may first find the server's reason for closing.
                let failed = has_unwritten && self.slots[key].connection.flush().is_err();
                self.read(Ready { closing: ready.closing || failed, ..ready });
            }
        }
    }

    fn serve_idle(&mut self, key: usize) {
        let Slot { connection, route, .. } = &mut self.slots[key];
        let spare = &mut self.spares[*route];
        if spare.key != Some(key) || spare.is_open {
            self.is_still_open(key);
            return;
        }
        match connection.open(&self.routes[*route], &mut self.context) {
            Ok(is_open) => spare.is_open = is_open,
            Err(_) => _ = self.close(key),
        }
    }

    /// Opens the connection as far as it will go, and sends the request once it is open.
    fn write(&mut self, key: usize) {
        let Slot { connection, route, active: Some(active), .. } = &mut self.slots[key] else { return };
        self.ready_queue.set_awaiting_output(key, true);
        match connection.open(&self.routes[*route], &mut self.context) {
            Ok(false) => {}
            Ok(true) => {
                let (sent, result) = connection.send(std::mem::take(&mut active.unsent));
                active.sent = Some(sent);
                if result.is_err() {
                    self.ready_queue.add_urgent(Ready::unpolled(key, true));
                }
                active.free_request(connection);
            }
            Err(error) => self.finish(key, Ending::Closed(Some(error.to_string()))),
        }
    }

    fn read(&mut self, Ready { key, closing, readable_at }: Ready) {
        let Slot { connection, deadline, active: Some(active), .. } = &mut self.slots[key] else { return };
        let Active { exchange, sent: Some(sent), .. } = active else { return };
        let (mut flow, mut reads) = (Ok(Flow::More), 0);
        while matches!(flow, Ok(Flow::More)) && reads < MAX_READS_AT_ONCE && exchange.ending().is_none() {
            reads += 1;
            flow = connection.read(&mut self.context, closing, readable_at, &mut |bytes, received| {
                exchange.feed(bytes, arrival(received, *sent, self.read_lag.since(received.at.max(*sent))));
                if closing {
                    exchange.closed_with_read();
                }
            });
        }
        active.free_request(connection);
        let exchange = &mut active.exchange;
        self.ready_queue.set_awaiting_output(key, exchange.awaits_output());
        match (exchange.ending(), flow) {
            (Some(ending), _) => self.finish(key, ending),
            (None, Ok(Flow::Closed)) => {
                let ending = exchange.ending_at_close();
                self.handle_disconnect(key, ending, true);
            }
            (None, Err(error)) => self.handle_disconnect(
                key,
                Ending::Closed(Some(error.to_string())),
                error.kind() == ErrorKind::BrokenPipe,
            ),
            // It waits for the next round, so that a flood can't starve the others.
            (None, Ok(Flow::More)) => self.ready_queue.defer(Ready::unpolled(key, closing)),
            (None, Ok(Flow::Drained)) if exchange.awaits_body_end() => {
                let deadline = (*deadline).min(now() + BODY_END_TIMEOUT);
                self.set_deadline(key, deadline);
            }
            (None, Ok(Flow::Drained)) => {}
        }
    }

    /// The connection died. Sends the request again only if it was reused and the server can't have had all of it.
    fn handle_disconnect(&mut self, key: usize, ending: Ending, closed_in_order: bool) {
        let Slot { connection, route, idle_since, active: Some(active), .. } = &self.slots[key] else { return };
        let (None, None, Some(sent)) = (active.dialled, active.exchange.received_at, active.sent) else {
            return self.finish(key, ending);
        };
        idle_since.iter().for_each(|since| self.pools[*route].learn(false, sent - since));
        if !(connection.has_unwritten() || closed_in_order && connection.closed_before_request()) {
            return self.finish(key, ending);
        }
        if let Slot { mut connection, route, deadline, active: Some(active), .. } = self.close(key) {
            let (unsent, exchange) = (connection.take_request(), Exchange::new(active.expect));
            drop(connection);
            self.dial(route, Active { unsent, exchange, sent: None, ..active }, deadline);
        }
    }

    /// Ends the slot's call, if it has one, and keeps the connection if it can be used again.
    fn finish(&mut self, key: usize, ending: Ending) {
        let slot = &mut self.slots[key];
        let active = slot.active.take();
        self.ready_queue.set_awaiting_output(key, false);
        if active.as_ref().is_some_and(|active| active.exchange.leaves_connection_usable())
            && !slot.connection.has_unwritten()
            && self.pools[slot.route].reuse() != Reuse::Never
        {
            let since = now();
            slot.idle_since = Some(since);
            self.pools[slot.route].put((since, key));
            self.set_deadline(key, since + MAX_IDLE);
            // A close that came with the last bytes raises no further event.
            self.ready_queue.add(Ready::unpolled(key, true));
        } else {
            self.close(key);
        }
        self.answers.extend(active.map(|active| active.answer(ending)));
    }

    /// Reads an idle connection, and closes it if the server has closed it or sent unexpected bytes.
    fn is_still_open(&mut self, key: usize) -> bool {
        let (slot, mut got_data) = (&mut self.slots[key], false);
        let flow = slot.connection.read(&mut self.context, false, None, &mut |_, _| got_data = true);
        let is_open = !got_data && matches!(flow, Ok(Flow::Drained | Flow::More));
        slot.idle_since.iter().for_each(|since| self.pools[slot.route].learn(is_open, now() - since));
        if !is_open {
            self.close(key);
        }
        is_open
    }

    fn set_deadline(&mut self, key: usize, deadline: Nanos) {
        self.deadlines.remove(&(std::mem::replace(&mut self.slots[key].deadline, deadline), key));
        self.deadlines.insert((deadline, key));
    }

    fn close(&mut self, key: usize) -> Slot<T> {
        let slot = self.slots.remove(key);
        self.deadlines.remove(&(slot.deadline, key));
        slot.idle_since.iter().for_each(|&since| self.pools[slot.route].remove((since, key)));
        self.spares[slot.route].key.take_if(|spare| *spare == key);
        slot
    }
}

impl Driver<()> {
    /// Makes one call on a new connection, unless `give_up` says not to wait. The driver comes back too, still
    /// holding that connection.
    pub fn call_once(
        route: &Route,
        request: Vec<u8>,
        expect: Expect,
        timeout: Nanos,
        give_up: &dyn Fn() -> bool,
    ) -> io::Result<Option<(Answer, Self)>> {
        let mut driver = Driver::new(vec![route.clone()])?;
        driver.start(Call { route: 0, request, expect, deadline: now() + timeout }, ());
        while !give_up() {
            if let Some(((), answer)) = driver.next_answer() {
                return Ok(Some((answer, driver)));
            }
            driver.turn(Nanos::MAX)?;
        }
        Ok(None)
    }
}

impl<T> Active<T> {
    /// A body can be large. It is kept only while a reused connection may yet turn out to have been closed.
    fn free_request(&self, connection: &mut Connection) {
        if (self.dialled.is_some() || self.exchange.received_at.is_some()) && !connection.has_unwritten() {
            connection.take_request();
        }
    }

    fn answer(self, ending: Ending) -> (T, Answer) {
        let end = self.exchange.received_at.filter(|_| self.exchange.ending().is_some()).unwrap_or_else(now);
        let (seen, document) = self.exchange.close(ending, self.sent.is_some());
        let connect = self.sent.zip(self.dialled).map(|(sent, dialled)| sent - dialled);
        (self.tag, Answer { connect, sent: self.sent, end, seen, document, out_of_sockets: false })
    }
}

fn arrival(received: Received, sent: Nanos, away_since: Nanos) -> ReadTiming {
    let Received { at, read_at, stamped, .. } = received;
    ReadTiming { at: at.max(sent), lag: read_at - at, away: read_at - away_since.max(sent), stamped }
}

fn memory_of<T>(value: &T) -> Range<*const u8> {
    let Range { start, end } = std::slice::from_ref(value).as_ptr_range();
    start.cast()..end.cast()
}

fn is_out_of_sockets(error: &io::Error) -> bool {
    // ENFILE and EMFILE have these numbers on every Unix, and no `ErrorKind`.
    let out_of_files = cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24));
    out_of_files || matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::OutOfMemory)
}
