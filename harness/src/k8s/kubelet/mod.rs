//! What a kubelet does with a pod that is bound to its node, as far as API objects can tell.
//!
//! [`admission`] decides whether the pod may run there at all, and [`startup`] whether its
//! containers can be created. [`container`], [`volumes`] and [`probe`] say what a container is then
//! given, and when it is ready. The rules are those of Kubernetes 1.34.

pub mod admission;
pub mod container;
mod image;
mod preemption;
pub mod probe;
pub mod startup;
pub mod volumes;

pub use image::is_valid_image;
