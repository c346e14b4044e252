//! The grammar of image references. The API server accepts any text, and only a kubelet parses it.

use std::sync::LazyLock;

use regex::Regex;

const MAX_PATH_LENGTH: usize = 255;

static REGISTRY: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
    compile(&format!(
        r"^({label}(\.{label})*|\[[a-fA-F0-9:]+\])(:[0-9]+)?$"
    ))
});

/// What follows the registry: the path, and optionally a tag and a digest.
static REMAINDER: LazyLock<Regex> = LazyLock::new(|| {
    let segment = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";
    let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let digest = "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}";
    compile(&format!("^{segment}(/{segment})*(:{tag})?(@({digest}))?$"))
});

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is constant")
}

/// Whether a kubelet can parse `image`.
pub fn is_valid_image(image: &str) -> bool {
    // Such a name could be mistaken for the ID of an image.
    let is_image_id =
        image.len() == 64 && image.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    let remainder = match image.split_once('/') {
        Some((first, rest)) if REGISTRY.is_match(first) => rest,
        _ => image,
    };
    let path = remainder.split([':', '@']).next().unwrap_or_default();
    !is_image_id && path.len() <= MAX_PATH_LENGTH && REMAINDER.is_match(remainder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_references_are_valid() {
        let digest = format!("a/b:1@sha256:{}", "0".repeat(64));
        for image in [
            "a",
            "nvcr.io/nvidia/k8s-device-plugin:v0.17.0-UBI_9",
            "localhost:5000/a__b/c--d.e",
            "Registry/app",
            "[::1]:5000/app",
            "my_org/app",
            &digest,
        ] {
            assert!(is_valid_image(image), "{image}");
        }
        for image in [
            "",
            "app:",
            ":v1",
            "/app:v1",
            "nvcr.io//app",
            "nvcr.io/NVIDIA/app",
            "App",
            "app:1.0+build",
            "app:<no value>",
            "app:%!s(<nil>)",
            "app:sha256:abc",
            "app@sha256:abc",
            "https://nvcr.io/app",
            "FILLED BY THE OPERATOR",
            &"a".repeat(64),
            &"z".repeat(256),
        ] {
            assert!(!is_valid_image(image), "{image}");
        }
    }
}
