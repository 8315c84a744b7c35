//! All of tokenlag's `unsafe`: Linux calls that no maintained crate wraps safely.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use mio::net::TcpStream;
use nix::libc;

/// How many written bytes the peer's kernel has not acknowledged, where the system can tell.
pub fn unacknowledged_bytes(socket: &TcpStream) -> Option<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: the borrow keeps the descriptor open, and TIOCOUTQ writes one int through the pointer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    (status == 0).then_some(count as usize)
}
