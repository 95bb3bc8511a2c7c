//! Running and resuming, the same on every transport.

use std::time::Duration;

use reqwest::Method;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{Client, Error, Outcome, Position, Reader, Request, Transport, Update, rest, sse, ws::Socket};

/// One user's line to a server.
pub struct Session {
    client: Client,
    transport: Transport,
    socket: Option<Socket>,
}

impl Client {
    /// One user's line to the server, for runs one after another. It connects when first used.
    pub fn session(&self, transport: Transport) -> Session {
        Session { client: self.clone(), transport, socket: None }
    }
}

impl Session {
    /// Starts a run and follows it to its end. After a break it resumes: the run is not started
    /// again, and `watch` gets every event once.
    pub async fn run(&mut self, request: &Request, watch: impl FnMut(Update) + Send) -> Result<Outcome, Error> {
        let key = Uuid::new_v4().simple().to_string();
        self.follow(Position::Start { request, key: Some(&key) }, watch).await
    }

    /// Follows a run from the event after `seq`, whichever transport started it.
    pub async fn join(&mut self, run_id: Uuid, seq: u64, watch: impl FnMut(Update) + Send) -> Result<Outcome, Error> {
        self.follow(Position::After { run_id, seq }, watch).await
    }

    /// Starts a run and fails at the first break. The run itself goes on.
    pub async fn run_once(
        &mut self,
        request: &Request,
        mut watch: impl FnMut(Update) + Send,
    ) -> Result<Outcome, Error> {
        let position = Position::Start { request, key: None };
        self.read(&mut Reader { position, answered: false, watch: &mut watch }).await
    }

    /// Makes one round trip, connecting first if need be, so that the next run finds the line open.
    pub async fn ping(&mut self) -> Result<(), Error> {
        if self.transport != Transport::Ws {
            return self.client.text(Method::GET, &["health"]).await.map(drop);
        }
        let mut socket = self.take_socket(&mut drop).await?;
        socket.ping().await?;
        self.socket = Some(socket);
        Ok(())
    }

    /// Closes the WebSocket, if one is open. The next run opens another.
    pub fn close(&mut self) {
        self.socket = None;
    }

    async fn follow(&mut self, position: Position<'_>, mut watch: impl FnMut(Update) + Send) -> Result<Outcome, Error> {
        let mut reader = Reader { position, answered: false, watch: &mut watch };
        let (mut failures, mut last_contact) = (0, Instant::now());
        loop {
            let (began, seq) = (Instant::now(), reader.seq());
            reader.answered = false;
            let error = match self.read(&mut reader).await {
                Err(error) if error.is_transient() => error,
                // Better reported at once, unless that would abandon a run that may have started.
                Err(error) if error.is_overload() && (failures > 0 || reader.has_run()) => error,
                result => return result,
            };
            // A server that answers and hangs up at once must not be called in a tight loop.
            if reader.seq() > seq || (reader.answered && began.elapsed() > Duration::from_secs(1)) {
                (failures, last_contact) = (0, Instant::now());
            } else if last_contact.elapsed() > self.client.patience {
                return Err(error);
            }
            (reader.watch)(Update::Broken(error));
            Self::back_off(failures).await;
            failures += 1;
        }
    }

    /// Waits before another try: not at all the first time, then from 0.1 s up to 2 s. The wait
    /// varies so that the readers of a restarted server do not return together.
    pub(crate) async fn back_off(failures: u32) {
        if failures > 0 {
            let longest = Duration::from_millis(50 << failures.min(6)).min(Duration::from_secs(2));
            sleep(longest.mul_f64(rand::random_range(0.5..1.0))).await;
        }
    }

    async fn read(&mut self, reader: &mut Reader<'_>) -> Result<Outcome, Error> {
        match self.transport {
            Transport::Rest => rest::read(&self.client, reader).await,
            Transport::Sse => sse::read(&self.client, reader).await,
            Transport::Ws => {
                let mut socket = self.take_socket(reader.watch).await?;
                let outcome = socket.read(&self.client, reader).await?;
                self.socket = Some(socket);
                Ok(outcome)
            }
        }
    }

    /// The socket is put back only after a whole exchange, so a call that fails or is dropped closes it.
    async fn take_socket(&mut self, watch: &mut (dyn FnMut(Update) + Send)) -> Result<Socket, Error> {
        if let Some(socket) = self.socket.take().filter(Socket::is_open) {
            return Ok(socket);
        }
        let socket = Socket::open(&self.client).await?;
        watch(Update::Connected);
        Ok(socket)
    }
}
