//! gRPC's reflection service. Building it takes milliseconds, so that waits for its first call.

use std::sync::LazyLock;

use axum::extract::Request;
use axum::routing::any;
use tonic::codegen::Service;
use tonic::service::Routes;
use tonic_reflection::server::Builder;

use crate::json::SERVICES;

static REFLECTION: LazyLock<Routes> = LazyLock::new(|| {
    let builder = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(toji_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let public = SERVICES.into_iter().chain(["grpc.health.v1.Health"]);
        public.fold(builder, Builder::with_service_name)
    };
    let built = "the descriptors were compiled with this program";
    Routes::new(builder().build_v1().expect(built))
        .add_service(builder().build_v1alpha().expect(built))
});

pub fn add_to(routes: Routes) -> Routes {
    let reflect = any(|request: Request| REFLECTION.clone().call(request));
    let router =
        ["v1", "v1alpha"].into_iter().fold(routes.into_axum_router(), |router, version| {
            let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
            router.route(&path, reflect.clone())
        });
    router.into()
}
