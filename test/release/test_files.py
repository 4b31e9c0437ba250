"""What can be told of a release without booting it."""

import json
import re
import tarfile

import pytest


def test_checksums_cover_all(release):
    release.sh("cd dist; sha256sum --check --strict SHA256SUMS")
    listed = {line.split()[1] for line in release.file("SHA256SUMS").read_text().splitlines()}
    assert listed == {path.name for path in (release.checkout / "dist").iterdir()} - {"SHA256SUMS"}


def test_every_program_gives_its_version(release, tmp_path):
    release.sh('dpkg-deb -x "$1" "$2"', release.file("*.deb"), tmp_path)
    release.sh('cd "$1"; cat usr/lib/edera/kernels/stock/initramfs | while cpio -i --quiet init; do :; done', tmp_path)
    with tarfile.open(release.file("edera-controller-*.oci.tar")) as image:
        layer = max(image.getmembers(), key=lambda member: member.size)
        with tarfile.open(fileobj=image.extractfile(layer)) as files:
            files.extract("./edera-controller", tmp_path, filter="data")
    programs = [*(tmp_path / "usr/bin").iterdir(), tmp_path / "init", tmp_path / "edera-controller"]
    assert len(programs) == 6
    for program in programs:
        assert release.version in release.sh('"$1" --version', program)


def test_image_has_no_secret(release, tmp_path):
    script = 'debugfs -R "rdump /etc /root /home /boot/grub $2" "$1?offset=$((135168 * 512))"'
    release.sh(script, release.file("*.raw"), tmp_path)
    assert {line.split(":")[1].strip("!*") for line in (tmp_path / "etc/shadow").read_text().splitlines()} == {""}
    assert (tmp_path / "etc/machine-id").read_text() == ""
    assert (tmp_path / "etc/iscsi/initiatorname.iscsi").read_text() == "GenerateName=yes\n"
    assert release.attempt('grep -rlE "BEGIN [A-Z ]*PRIVATE KEY|^ssh-" "$1"', tmp_path).stdout == ""
    lines = (tmp_path / "grub/grub.cfg").read_text()
    assert not [word for word in ("mitigations=", "spec-ctrl", "xpti", "smap", "smep", "l1tf") if word in lines]


@pytest.mark.parametrize("directory", ["/", "/etc", "/usr/bin", "/etc/kubernetes/kubelet.conf.d"])
def test_directories_of_the_image_have_the_usual_mode(release, directory):
    output = release.sh('debugfs -R "stat $2" "$1?offset=$((135168 * 512))"', release.file("*.raw"), directory)
    assert re.findall(r"Mode: +(\d+)", output) == ["0755"]


def test_directories_of_the_controller_have_the_usual_mode(release):
    with tarfile.open(release.file("edera-controller-*.oci.tar")) as image:
        layer = max(image.getmembers(), key=lambda member: member.size)
        with tarfile.open(fileobj=image.extractfile(layer)) as files:
            assert {member.mode for member in files if member.isdir()} == {0o755}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("gateway.replicas=1", "image.repository"),
        ("image.repository=r,gateway.replica=1", "replica"),
        ("image.repository=r,tls.generate=false", "gateway.tlsSecret"),
        ("image.repository=r,gateway.hosts={edera-control}", "edera-control"),
    ],
)
def test_chart_refuses(release, values, complaint):
    helm = 'PATH="$(bin/devnode helm):$PATH" helm'
    result = release.attempt(f'{helm} template "$1" --set "$2"', release.file("*.tgz"), values)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_chart_makes_templates_with_standby_pods(release):
    helm = 'PATH="$(bin/devnode helm):$PATH" helm'
    values = "image.repository=r,baseTemplate.namespaces={one,two}"
    script = f'{helm} template "$1" --set "$2" --show-only templates/base-template.yaml'
    output = release.sh(script, release.file("*.tgz"), values)
    assert output.count('"standby":2') == 2
    assert 'namespace: "two"' in output


def test_chart_has_a_dashboard_and_can_have_a_monitor(release):
    helm = 'PATH="$(bin/devnode helm):$PATH" helm'
    script = f'{helm} template "$1" --set "$2" --show-only templates/monitoring.yaml'
    output = release.sh(script, release.file("*.tgz"), "image.repository=r")
    [quoted] = re.findall(r"edera\.json: (.*)", output)
    assert json.loads(json.loads(quoted))["panels"]
    assert "PodMonitor" not in output
    output = release.sh(script, release.file("*.tgz"), "image.repository=r,monitoring.podMonitor=true")
    assert "kind: PodMonitor" in output


def image_name(archive):
    with tarfile.open(archive) as files:
        [manifest] = json.load(files.extractfile("index.json"))["manifests"]
    return manifest["annotations"]["io.containerd.image.name"]


def test_package_has_templates_for_the_images(release, tmp_path):
    release.sh('dpkg-deb -x "$1" "$2"', release.file("*.deb"), tmp_path)
    for template, image in (("base", "edera-base"), ("code-interpreter-v1", "edera-code-interpreter")):
        text = (tmp_path / f"usr/share/edera/templates/{template}.yaml").read_text()
        assert f"  image: {image_name(release.file(image + '-*.oci.tar'))}\n" in text
        assert ":dev" not in text


def test_chart_ships_templates_and_keeps_an_own_base(release):
    helm = 'PATH="$(bin/devnode helm):$PATH" helm'
    values = "image.repository=r,shippedTemplates.namespaces={new,old},baseTemplate.namespaces={old}"
    output = release.sh(f'{helm} template "$1" --set "$2"', release.file("*.tgz"), values)
    found = re.findall(r'kind: SandboxTemplate\nmetadata:\n  name: (.*)\n  namespace: "(.*)"\nspec: (.*)', output)
    specs = {(namespace, name): json.loads(spec) for name, namespace, spec in found}
    assert len(found) == len(specs) == 4
    assert specs["new", "base"]["image"] == f"r/edera-base:{release.version}"
    assert specs["new", "base"]["user"] == "user"
    assert specs["old", "base"] == {"image": "python:3.13", "standby": 2}
    assert specs["old", "code-interpreter-v1"]["image"] == f"r/edera-code-interpreter:{release.version}"
