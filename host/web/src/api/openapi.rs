//! The OpenAPI document, which is generated from the handlers and the types of their answers.

use std::sync::LazyLock;

use axum::{http::header, response::IntoResponse};
use creel_api::{AppStateJson, ErrorJson};
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi, ToSchema};

use super::{apps, output, retry, uploads};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Creel",
        version = "1",
        description = "Upload files, submit a job and fetch its results. Times are milliseconds \
            since the Unix epoch, and sizes are bytes. A standby manager answers 307 with the \
            active one's URL. The paths under /ws/v1/cluster follow Hadoop's ResourceManager API \
            and are not repeated here.",
    ),
    servers((url = "/api/v1")),
    security(("token" = [])),
    paths(
        uploads::store, uploads::remove, uploads::submit,
        apps::list, apps::describe, apps::remove, apps::kill, apps::tasks, apps::results,
        apps::running, apps::steps, apps::set_priority, output::files,
        retry::retry, output::report, output::stdout, output::log, output::archive, output::file,
    ),
    components(schemas(AppStateJson, ErrorJson)),
    modifiers(&TokenAndErrors),
)]
struct Document;

/// Adds what all operations share: each takes a token, and each may be refused.
struct TokenAndErrors;

impl Modify for TokenAndErrors {
    fn modify(&self, document: &mut openapi::OpenApi) {
        let token = HttpBuilder::new()
            .scheme(HttpAuthScheme::Bearer)
            .description(Some("From `creel token create`."));
        let error = Content::new(Some(Ref::from_schema_name(ErrorJson::name())));
        let refused = ResponseBuilder::new().content("application/json", error).description(
            "400 for a bad request, 401 with no valid token, 403 without the right, 404 for what \
             does not exist or may not be seen, 429 past a limit, 503 while no manager is active or \
             the blob store is away, and 507 when the cluster's disk is full.",
        );
        let components = document.components.get_or_insert_default();
        components.add_security_scheme("token", SecurityScheme::Http(token.build()));
        components.responses.insert("Refused".into(), refused.into());

        for path in document.paths.paths.values_mut() {
            let operations = [&mut path.get, &mut path.put, &mut path.post, &mut path.delete];
            for operation in operations.into_iter().flatten() {
                let refused = Ref::from_response_name("Refused");
                operation.responses.responses.insert("default".into(), refused.into());
            }
        }
    }
}

pub async fn document() -> impl IntoResponse {
    static YAML: LazyLock<String> =
        LazyLock::new(|| Document::openapi().to_yaml().expect("the document is plain data"));
    ([(header::CONTENT_TYPE, "application/yaml")], YAML.as_str())
}
