//! What a kubelet does with a pod that is bound to its node, as far as API objects can tell.
//!
//! [`admission`] decides whether the pod may run there at all, and [`startup`] whether its
//! containers can be created. The rules are those of Kubernetes 1.34.

pub mod admission;
mod image;
mod preemption;
pub mod startup;

pub use image::is_valid_image;
