//! gRPC's own services: health and reflection.

use prost::Message;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::world::{Code, World, refused};

const SPANNER: &str = "google.spanner.v1.Spanner";

#[tokio::test(start_paused = true)]
async fn health_is_told_for_the_server_and_for_each_service() {
    let world = World::new("").await;
    let check = async |service: &str| {
        HealthClient::new(world.routes.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await
    };
    for service in ["", SPANNER] {
        assert_eq!(check(service).await.unwrap().get_ref().status(), ServingStatus::Serving);
    }
    refused(check("toji.v1.Control").await, Code::NotFound, "toji.v1.Control");
}

#[tokio::test(start_paused = true)]
async fn reflection_lists_the_public_services_and_gives_every_file_that_they_need() {
    let world = World::new("").await;
    let ask = async |question| {
        let request = ServerReflectionRequest { message_request: Some(question), host: "".into() };
        let mut client = ServerReflectionClient::new(world.routes.clone());
        let mut answers =
            client.server_reflection_info(futures::stream::iter([request])).await.unwrap();
        answers.get_mut().message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) =
        ask(MessageRequest::ListServices("".into())).await
    else {
        panic!()
    };
    let names: Vec<_> = listed.service.into_iter().map(|service| service.name).collect();
    assert!(names.contains(&SPANNER.into()) && !names.iter().any(|name| name.starts_with("toji")));

    let mut questions: Vec<_> =
        names.into_iter().map(MessageRequest::FileContainingSymbol).collect();
    let mut asked = std::collections::BTreeSet::new();
    while let Some(question) = questions.pop() {
        let MessageResponse::FileDescriptorResponse(files) = ask(question).await else { panic!() };
        let file =
            prost_types::FileDescriptorProto::decode(&*files.file_descriptor_proto[0]).unwrap();
        let new = file.dependency.into_iter().filter(|name| asked.insert(name.clone()));
        questions.extend(new.map(MessageRequest::FileByFilename));
    }
    assert!(asked.contains("google/protobuf/struct.proto"));
}
