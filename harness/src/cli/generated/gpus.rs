//! Chooses the GPUs of the clusters that `try` and `diff` make.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Stack;
use crate::model::hardware::gpus::Gpu;
use crate::model::observation::guess_vendor;
use crate::model::plan::Vendor;
use crate::util::files::yaml_files;
use crate::util::text::matches_glob;
use crate::util::yaml::Source;

/// A larger file is a CRD or a dashboard, which may name every vendor.
const MAX_FILE_BYTES: u64 = 256 * 1024;

/// Returns the vendor that `--vendor` names, or else the one that the input is mostly about. Of a
/// remote or packed chart, only the name and the user's values tell.
pub fn choose_vendor(stack: &Stack) -> Vendor {
    let arguments = stack.options;
    if let Some(vendor) = Vendor::ALL
        .into_iter()
        .find(|own| arguments.vendor.as_deref() == Some(own.name()))
    {
        return vendor;
    }

    let mut files: Vec<PathBuf> = stack.values.clone();
    let mut texts = arguments.only.clone();
    for path in stack.paths.iter().map(Path::new) {
        // The folders above a local input say nothing about it.
        let name = if path.exists() {
            path.file_name().unwrap_or_default()
        } else {
            path.as_os_str()
        };
        texts.push(name.to_string_lossy().into_owned());
        let found = yaml_files(path, |_| false).unwrap_or_default();
        files.extend(
            found
                .into_iter()
                .filter(|file| is_named_by(&arguments.only, file)),
        );
    }
    files.retain(|file| fs::metadata(file).is_ok_and(|own| own.len() <= MAX_FILE_BYTES));
    texts.extend(arguments.repo.clone());
    texts.extend(
        files
            .iter()
            .filter_map(|file| Some(Source::read(file).ok()?.text.clone())),
    );
    guess_vendor(&texts.join("\n"))
}

/// Whether a file or one of its folders is named after what `--only` selects, if that is given.
fn is_named_by(only: &[String], file: &Path) -> bool {
    let matches = |name: &OsStr| {
        only.iter()
            .any(|glob| matches_glob(&format!("*{glob}*"), &name.to_string_lossy()))
    };
    only.is_empty() || file.iter().any(matches)
}

/// Gives a group of GPU nodes the typical GPU of `vendor`, unless it has one of that vendor's.
pub fn equip(group: &mut Value, vendor: Vendor, profile_product: Option<&str>) {
    let product = group["product"].as_str().or(profile_product);
    let own_vendor = group["vendor"]
        .as_str()
        .or(product.and_then(Gpu::find).map(|gpu| gpu.vendor.name()));
    if own_vendor.unwrap_or(Vendor::default().name()) == vendor.name() && product.is_some() {
        return;
    }
    group["vendor"] = vendor.name().into();
    if let Some(gpu) = Gpu::typical(vendor) {
        group["product"] = gpu.product.as_str().into();
    }
}
