//! What the `serde` and `schemars` attributes of the shadow's types share.

/// The pattern that the CRD's schema demands of the three version fields that Brupop 1.4 defined.
pub(super) const SEMVER: &str = r"^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$";

/// Whether a field has its default value, and so can be left out of the JSON.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
