import re
from importlib.metadata import PackageNotFoundError, metadata, requires

PERMISSIVE_LICENSE = re.compile(r"MIT|BSD|Apache|PSF|Python Software|ISC|HPND")


def collect_requirements(name, packages):
    """Add to `packages` the metadata of `name`, and of all that it requires without extras."""
    try:
        packages[name] = metadata(name)
    except PackageNotFoundError:  # It is required only on another platform.
        return packages
    for requirement in requires(name) or []:
        dependency = re.match(r"[\w.-]+", requirement)[0].lower()
        if "extra" not in requirement and dependency not in packages:
            collect_requirements(dependency, packages)
    return packages


def test_required_dependencies_have_permissive_licenses():
    packages = collect_requirements("fewparts", {})
    assert "numba" in packages
    assert "av" not in packages
    for name, fields in packages.items():
        classifiers = [text for text in fields.get_all("Classifier", []) if "License" in text]
        licenses = fields.get("License-Expression") or " ".join(classifiers) or fields["License"]
        assert PERMISSIVE_LICENSE.search(licenses), (name, licenses)
        assert "GPL" not in licenses, (name, licenses)
