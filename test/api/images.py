"""Images that a test may change and remove, because nothing else uses them."""

import hashlib
import io
import json
import subprocess
import tarfile

from conftest import PATIENCE, eventually, on_node

CTR = ["devnode", "run", "ctr", "-n", "k8s.io", "images"]


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def busybox():
    """Returns the configuration and the only layer of the node's busybox."""
    argv = [*CTR, "export", "-", "edera.test/busybox:latest"]
    exported = subprocess.run(argv, input=b"", stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout
    with tarfile.open(fileobj=io.BytesIO(exported)) as tar:
        [manifest] = json.load(tar.extractfile("manifest.json"))
        [layer] = manifest["Layers"]
        return json.load(tar.extractfile(manifest["Config"])), tar.extractfile(layer).read()


def image_ids():
    return on_node("crictl", "images", "--quiet", "--no-trunc").split()


def import_image(tag, version, **settings):
    """Points the tag at a busybox with one more layer, which has the file /version. It returns the image's id.

    The settings are added to the image's configuration.
    """
    config, base = busybox()
    config["config"] = config.get("config", {}) | settings
    layers = {"base.tar": base, "version.tar": archive({"version": version.encode()})}
    config["rootfs"]["diff_ids"].append(digest(layers["version.tar"]))
    config_text = json.dumps(config).encode()
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(layers)}]
    image = archive({"manifest.json": json.dumps(manifest).encode(), "config.json": config_text, **layers})
    subprocess.run([*CTR, "import", "--local", "--no-unpack", "-"], input=image, check=True, timeout=PATIENCE)
    image_id = digest(config_text)
    eventually("CRI to have the image", lambda: image_id in image_ids())
    return image_id


def remove_images(*ids):
    """Removes those of the images that the node has."""
    for image_id in set(ids) & set(image_ids()):
        on_node("crictl", "--timeout=10m", "rmi", image_id)
    assert not set(ids) & set(image_ids())
