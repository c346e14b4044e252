//! Watches one kind with kube-runtime, and decodes its objects straight into Landfall's slim types.
//!
//! kube resumes a watch that the server ends. After any error, the watch starts over with a new
//! list, with backoff. It gives up, in the API server's own words, if it is refused or if its
//! requests keep failing. So the cache never stays stale in silence.

use std::borrow::Cow;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::core::{
    ApiResource, DynamicObject, DynamicResourceScope, GroupVersion, ObjectMeta, Resource,
};
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::client::api::{Api, ApiError, ApiResult, REQUEST_TIMEOUT};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Claim, Config, Kind, Meta, Node, Objects, ResourceSlice};
use crate::k8s::pod::Pod;
use crate::util::error::with_causes;

/// kube's own backoff starts at 800 ms, which is longer than a whole scenario takes.
const MIN_DELAY: Duration = Duration::from_millis(100);
/// Five retries, over about three seconds.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_DELAY)
    .with_max_times(5);
/// A watch that has lasted this long has worked, so its failure starts the backoff anew.
const HEALTHY_PERIOD: Duration = Duration::from_secs(60);

/// What a watch has seen.
pub enum Change {
    /// An object was created or updated.
    Stored(Object),
    Deleted(Object),
    /// These are now all the objects of the kind.
    Listed(Box<Objects>),
}

/// An object of one of the watched kinds.
#[derive(Debug, Clone)]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Controller(Arc<Controller>),
    Slice(Arc<ResourceSlice>),
    /// A ConfigMap or a Secret.
    Config(Arc<Config>),
    Claim(Arc<Claim>),
}

impl Object {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Node(node) => &node.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::Controller(controller) => &controller.metadata,
            Self::Slice(slice) => &slice.metadata,
            Self::Config(config) => &config.metadata,
            Self::Claim(claim) => &claim.metadata,
        }
    }

    pub fn insert_into(self, kind: Kind, objects: &mut Objects) {
        match self {
            Self::Node(node) => {
                objects.nodes.insert(node.metadata.name.clone(), node);
            }
            Self::Pod(pod) => {
                objects.pods.insert(pod.metadata.uid.clone(), pod);
            }
            Self::Controller(controller) => {
                objects
                    .controllers
                    .insert(controller.metadata.uid.clone(), controller);
            }
            Self::Config(config) => objects.insert_config(kind, config),
            Self::Claim(claim) => objects.insert_claim(claim),
            Self::Slice(slice) => {
                objects
                    .slices
                    .get_or_insert_default()
                    .insert(slice.metadata.name.clone(), slice);
            }
        }
    }

    /// Tells a controller its kind, which the items of a list leave out.
    fn with_kind(mut self, kind: Kind) -> Self {
        if let Self::Controller(controller) = &mut self {
            Arc::make_mut(controller).kind = kind;
        }
        self
    }
}

/// Returns which objects of a kind are read. Helm's records are large, and no pod uses them.
pub fn field_selector(kind: Kind) -> &'static str {
    match kind {
        Kind::Secret => "type!=helm.sh/release.v1",
        _ => "",
    }
}

/// Whether `error` only says that the cluster lacks or hides a kind that Landfall can do without.
/// Older clusters have no ResourceSlices.
pub fn is_missing_optional_kind(kind: Kind, error: &ApiError) -> bool {
    (kind == Kind::ResourceSlice || kind.may_be_hidden())
        && matches!(
            error,
            ApiError::Status {
                code: 403 | 404,
                ..
            }
        )
}

/// Calls `on_change` for every change to the objects of `kind`, starting with a list of them all.
///
/// It returns `Ok` only for an optional kind that the cluster lacks.
pub async fn watch(api: &Api, kind: Kind, on_change: impl Fn(Change)) -> ApiResult<()> {
    match kind {
        Kind::Node => watch_as::<Node>(api, kind, on_change).await,
        Kind::Pod => watch_as::<Pod>(api, kind, on_change).await,
        Kind::ResourceSlice => watch_as::<ResourceSlice>(api, kind, on_change).await,
        Kind::ConfigMap | Kind::Secret => watch_as::<Config>(api, kind, on_change).await,
        Kind::PersistentVolumeClaim => watch_as::<Claim>(api, kind, on_change).await,
        Kind::DaemonSet
        | Kind::Deployment
        | Kind::StatefulSet
        | Kind::CronJob
        | Kind::Job
        | Kind::ReplicaSet
        | Kind::ReplicationController => watch_as::<Controller>(api, kind, on_change).await,
    }
}

async fn watch_as<T: SlimType>(api: &Api, kind: Kind, on_change: impl Fn(Change)) -> ApiResult<()> {
    let mut backoff = BACKOFF.build();
    loop {
        let started = Instant::now();
        let failure = watch_until_failure::<T>(api, kind, &on_change).await;
        tracing::debug!(kind = kind.name(), ?failure, "watch failed");
        if started.elapsed() > HEALTHY_PERIOD {
            backoff = BACKOFF.build();
        }

        let delay = match failure {
            Failure::List(error) if is_missing_optional_kind(kind, &error) => return Ok(()),
            Failure::List(error) | Failure::WatchRequest(error) => match backoff.next() {
                Some(delay) if !is_refusal(&error) => delay,
                _ => return Err(error),
            },
            Failure::Stream => {
                backoff = BACKOFF.build();
                MIN_DELAY
            }
        };
        sleep(delay).await;
    }
}

/// Where a watch went wrong.
#[derive(Debug)]
enum Failure {
    List(ApiError),
    WatchRequest(ApiError),
    /// A running watch broke or expired, or sent an event that can't be decoded. kube would skip
    /// that event. A new list misses nothing, and fails if the object is still there.
    Stream,
}

async fn watch_until_failure<T: SlimType>(
    api: &Api,
    kind: Kind,
    on_change: impl Fn(Change),
) -> Failure {
    let resource = kube::Api::<Watched<T>>::all_with(api.kube_client(), &api_resource(kind));
    let config = watcher::Config::default().fields(field_selector(kind));
    let mut events = pin!(watcher::watcher(resource, config));
    let request = format!("GET {}", kind.collection_path(""));
    // The objects so far, while a list is under way.
    let mut listed: Option<Objects> = None;

    loop {
        // kube sets no timeout on a list. A watch may rightly stay silent for ever.
        let limit = if listed.is_some() {
            REQUEST_TIMEOUT
        } else {
            Duration::MAX
        };
        let event = match timeout(limit, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(watcher::Error::InitialListFailed(error)))) => {
                return Failure::List(api_error(request, error));
            }
            Ok(Some(Err(watcher::Error::WatchStartFailed(error)))) => {
                return Failure::WatchRequest(api_error(request, error));
            }
            Ok(Some(Err(error))) if listed.is_some() => {
                return Failure::List(ApiError::Broken {
                    request,
                    cause: error.to_string(),
                });
            }
            Ok(Some(Err(_)) | None) => return Failure::Stream,
            Err(elapsed) => {
                return Failure::List(ApiError::Broken {
                    request,
                    cause: elapsed.to_string(),
                });
            }
        };
        match event {
            Event::Init => listed = Some(Objects::default()),
            Event::InitApply(watched) => watched
                .object
                .with_kind(kind)
                .insert_into(kind, listed.get_or_insert_default()),
            Event::InitDone => {
                on_change(Change::Listed(Box::new(listed.take().unwrap_or_default())))
            }
            Event::Apply(watched) => on_change(Change::Stored(watched.object.with_kind(kind))),
            Event::Delete(watched) => on_change(Change::Deleted(watched.object)),
        }
    }
}

/// Whether trying again would only get the same answer.
fn is_refusal(error: &ApiError) -> bool {
    matches!(
        error,
        ApiError::Status {
            code: 401 | 403 | 404,
            ..
        }
    )
}

fn api_error(request: String, error: kube::Error) -> ApiError {
    match error {
        kube::Error::Api(status) => ApiError::Status {
            request,
            code: status.code,
            message: status.message,
        },
        other => ApiError::Broken {
            request,
            cause: with_causes(&other),
        },
    }
}

fn api_resource(kind: Kind) -> ApiResource {
    let group_version: GroupVersion = kind
        .api_version()
        .parse()
        .expect("built-in kinds have valid API versions");
    ApiResource::from_gvk(&group_version.with_kind(kind.name()))
}

/// One of the cut-down types that an [`Object`] holds.
trait SlimType: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    const INTO_OBJECT: fn(Arc<Self>) -> Object;
}

impl SlimType for Node {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Node;
}

impl SlimType for Pod {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Pod;
}

impl SlimType for Controller {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Controller;
}

impl SlimType for Config {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Config;
}

impl SlimType for Claim {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Claim;
}

impl SlimType for ResourceSlice {
    const INTO_OBJECT: fn(Arc<Self>) -> Object = Object::Slice;
}

/// Lets kube watch a slim type. Decoding k8s-openapi's full types would cost far more memory.
#[derive(Debug, Clone)]
struct Watched<T> {
    object: Object,
    /// Holds only the resource version, which kube resumes from.
    meta: ObjectMeta,
    slim_type: PhantomData<T>,
}

impl<'de, T: SlimType> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::INTO_OBJECT(Arc::new(T::deserialize(deserializer)?));
        let meta = ObjectMeta {
            resource_version: Some(object.meta().resource_version.clone()),
            ..ObjectMeta::default()
        };
        Ok(Self {
            object,
            meta,
            slim_type: PhantomData,
        })
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
