//! The library's client against a real server.

use std::time::Duration;

use graphwire::{
    client::{Client, Error, Request, Transport, Update},
    event::{Code, Status},
};
use serde_json::json;

use crate::support::{self, Launch, MockModel, Server};

const TRANSPORTS: [Transport; 3] = [Transport::Rest, Transport::Sse, Transport::Ws];

fn client(server: &Server) -> Client {
    Client::builder(&server.url).build().unwrap()
}

fn chat(script: &str) -> Request {
    Request::new(json!({"messages": [script]}))
}

#[tokio::test]
async fn a_session_resumes_a_broken_stream_with_every_event_once() {
    for transport in [Transport::Sse, Transport::Ws] {
        let model = MockModel::start();
        let server = Launch::standard(&model).limit("connection_ms", 300).limit("heartbeat_ms", 100).start();
        let (mut seen, mut breaks) = (Vec::new(), 0);
        let watch = |update| match update {
            Update::Event(event) => seen.push(event.seq),
            Update::Broken(_) if seen.len() == 2 => {
                breaks += 1;
                model.release();
            }
            _ => {}
        };
        let outcome = client(&server).session(transport).run(&chat("a|[gate]|b"), watch).await.unwrap();
        assert_eq!((outcome.end.answer.as_deref(), seen, model.request_count()), (Some("ab"), vec![1, 2, 3, 4], 1));
        assert!(breaks > 0);
    }
}

#[tokio::test]
async fn a_run_can_be_answered_and_joined_on_any_transport() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    for transport in TRANSPORTS {
        let mut session = client(&server).session(transport);
        let thread =
            Request { graph: Some("review".into()), thread_id: Some(format!("{transport:?}/ü")), ..chat("a") };
        let paused = session.run(&thread, drop).await.unwrap();
        let answers = paused.end.interrupts.iter().map(|asked| (asked.id.clone(), json!(false))).collect();
        let next = session.run(&Request { input: None, answers: Some(answers), ..thread }, drop).await.unwrap();
        assert_eq!(next.end.interrupts[0].value, "Publish?");

        let last = server.log_of(&paused.run_id.to_string()).await.len() as u64;
        for after in [0, last] {
            assert_eq!(session.join(paused.run_id, after, drop).await.unwrap().end.interrupts, paused.end.interrupts);
        }
    }
}

#[tokio::test]
async fn a_failed_run_is_an_outcome_and_a_refusal_is_an_error() {
    let model = MockModel::start();
    let server = Launch::standard(&model).keys("the-right-key-0123").start();
    for transport in TRANSPORTS {
        let session = |key: &str| Client::builder(&server.url).key(key).build().unwrap().session(transport);
        let failed = session("the-right-key-0123").run(&chat("a|[break]"), drop).await.unwrap();
        assert_eq!(failed.end.status, Status::Failed);
        let refused = session("another").run(&chat("a"), drop).await.unwrap_err();
        assert!(matches!(&refused, Error::Refused(error) if error.code == Code::Unauthorized), "{refused:?}");
    }
}

#[tokio::test]
async fn a_session_gives_up_on_a_server_that_stays_away() {
    let server = Launch::new().start();
    let client = Client::builder(&server.url).patience(Duration::ZERO).build().unwrap();
    drop(server);
    for transport in TRANSPORTS {
        let error = client.session(transport).run(&chat("a"), drop).await.unwrap_err();
        assert!(matches!(error, Error::Connection(_)), "{error:?}");
    }
}

#[tokio::test]
async fn a_request_that_crosses_the_timeout_of_an_unused_connection_is_sent_again() {
    use tokio::{
        io::{AsyncWriteExt, copy_bidirectional},
        net::{TcpListener, TcpStream},
    };

    let model = MockModel::start();
    let (server, front) = (Launch::standard(&model).start(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let client = Client::builder(format!("http://{}", front.local_addr().unwrap())).build().unwrap();
    let address = server.url.trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        let (mut timed_out, _) = front.accept().await?;
        timed_out.readable().await?;
        timed_out.write_all(b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").await?;
        copy_bidirectional(&mut front.accept().await?.0, &mut TcpStream::connect(address).await?).await
    });
    let outcome = client.session(Transport::Sse).run(&chat("a"), drop).await.unwrap();
    assert_eq!((outcome.end.answer.as_deref(), model.request_count()), (Some("a"), 1));
}

#[tokio::test]
async fn cancelling_ends_the_run_for_its_reader() {
    let model = MockModel::start();
    let server = Launch::standard(&model).start();
    let started = server.post("/v1/runs", json!({"input": {"messages": ["[gate]"]}})).await;
    let (client, run_id) = (client(&server), started.body["run_id"].as_str().unwrap().parse().unwrap());
    let mut session = client.session(Transport::Rest);
    let (outcome, ()) = tokio::try_join!(session.join(run_id, 0, drop), client.cancel(run_id)).unwrap();
    assert_eq!(outcome.end.status, Status::Cancelled);
}

#[tokio::test]
async fn a_reader_waits_out_a_rate_limit_and_a_full_server() {
    for (transport, (limit, value, refusal)) in [
        (Transport::Rest, ("key_requests_per_minute", 30, 429)),
        (Transport::Sse, ("key_requests_per_minute", 30, 429)),
        (Transport::Ws, ("connections", 1, 503)),
    ] {
        let model = MockModel::start();
        let server = Launch::standard(&model).limit(limit, value).start();
        let mut first = server.open(support::Transport::Sse, support::chat("a|[gate]|b", json!({}))).await.unwrap();
        first.until(1, "token").await;
        let path = format!("/v1/runs/{}/events?after=1", first.run_id);
        while server.request(reqwest::Method::GET, &path).send().await.unwrap().status() != refusal {}
        if refusal == 503 {
            let refused =
                client(&server).session(transport).run(&chat("a"), |_| panic!("a start is not repeated")).await;
            assert!(matches!(refused, Err(Error::Refused(error)) if error.code == Code::TooManyConnections));
        }
        let run_id = first.run_id.parse().unwrap();
        if transport == Transport::Rest {
            // It hears nothing before the end, unless it is refused.
            model.release();
        }
        let outcome = client(&server).session(transport).join(run_id, 0, |_| model.release()).await.unwrap();
        assert_eq!(outcome.end.answer.as_deref(), Some("ab"));
    }
}

#[test]
fn a_heartbeat_of_zero_is_refused() {
    assert!(matches!(Client::builder("http://localhost").heartbeat(Duration::ZERO).build(), Err(Error::Setup(_))));
}
