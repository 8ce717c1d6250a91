//! Whole messages over a Unix socket, between processes of one user.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag,
    SockType, UnixAddr, sockopt,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LARGEST_MESSAGE: usize = 64 << 10;

/// One wrapper's connection. No call on it blocks for longer than the caller asks.
#[derive(Debug)]
pub struct Link(OwnedFd);

#[derive(Debug)]
pub struct Listener(pub OwnedFd);

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)
}

impl Listener {
    pub(super) fn bind(address: &UnixAddr) -> nix::Result<Self> {
        let socket = new_socket()?;
        socket::bind(socket.as_raw_fd(), address)?;
        socket::listen(&socket, Backlog::MAXCONN)?;
        Ok(Self(socket))
    }

    /// The next waiting connection. One from another user is closed unread, and gives `None`.
    pub fn accept(&self) -> Option<Link> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let link = Link(socket::accept4(&self.0, flags).ok()?);
        link.peer_is_us().then_some(link)
    }
}

#[allow(unsafe_code)]
fn adopt(descriptor: i32) -> OwnedFd {
    // SAFETY: the kernel has just given this descriptor to the caller, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

impl Link {
    /// Fails with `EACCES` if the listener belongs to another user.
    pub(super) fn connect(address: &UnixAddr) -> nix::Result<Self> {
        let link = Self(new_socket()?);
        socket::connect(link.0.as_raw_fd(), address)?;
        if link.peer_is_us() { Ok(link) } else { Err(nix::Error::EACCES) }
    }

    /// Two ends, of which one can be sent to another process.
    pub fn pair() -> io::Result<(Self, Self)> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let (one, other) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
        Ok((Self(one), Self(other)))
    }

    fn peer_is_us(&self) -> bool {
        let peer = socket::getsockopt(&self.0, sockopt::PeerCredentials);
        peer.is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, None)
    }

    pub fn send_with(&self, message: &impl Serialize, file: Option<BorrowedFd>) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let descriptor = file.map(|file| [file.as_raw_fd()]);
        let rights = descriptor.as_ref().map(|descriptor| ControlMessage::ScmRights(descriptor));
        let (socket, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
        socket::sendmsg::<()>(socket, &[IoSlice::new(&bytes)], rights.as_slice(), flags, None)?;
        Ok(())
    }

    /// Fails with `WouldBlock` if no message comes in time. Any other error means that the peer is
    /// gone.
    pub fn receive<T: DeserializeOwned>(&self, wait: Duration) -> io::Result<(T, Option<OwnedFd>)> {
        let timeout = PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX);
        loop {
            match poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], timeout) {
                Err(nix::Error::EINTR) => {}
                Ok(0) => return Err(io::ErrorKind::WouldBlock.into()),
                _ => break,
            }
        }
        let (mut bytes, mut control) = ([0; LARGEST_MESSAGE], nix::cmsg_space!(i32));
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let received =
            socket::recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
        let file = received.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied().map(adopt),
            _ => None,
        });
        let length = received.bytes;
        let message = postcard::from_bytes(&bytes[..length]);
        Ok((message.map_err(|_| io::ErrorKind::UnexpectedEof)?, file))
    }
}

impl From<OwnedFd> for Link {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
