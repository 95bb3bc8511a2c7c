//! How the page is served. `web/test` tries it in a browser.

use actix_web::{App, test};
use graphwire::{
    graph_file,
    model::Models,
    server::{Service, Settings},
};

#[tokio::test]
async fn the_page_needs_no_key_cannot_be_framed_and_is_found_under_a_path() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("sqlite:{}", folder.path().join("graphwire.db").display()).into();
    let settings = Settings { store, api_keys: vec!["key".into()], ..Settings::default() };
    let diary = std::sync::Arc::new(graph_file::diary(&Models::default()).unwrap());
    let service = Service::open(&settings, vec![diary]).await.unwrap();
    let app = test::init_service(App::new().service(service.mount("/agent")).service(service.mount(""))).await;
    let get = async |path| test::call_service(&app, test::TestRequest::with_uri(path).to_request()).await;

    assert_eq!(get("/agent").await.headers().get("location").unwrap(), "/agent/");
    for path in ["/agent/", "/"] {
        let page = get(path).await;
        assert_eq!(page.headers().get("content-security-policy").unwrap(), "frame-ancestors 'none'");
        assert!(str::from_utf8(&test::read_body(page).await).unwrap().contains("<title>graphwire playground"));
    }
    service.drain().await;
    service.close().await;
}
