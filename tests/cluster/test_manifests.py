from importlib.metadata import version
from importlib.resources import files

import yaml
from ray.autoscaler._private import util

from tests.cluster.nodes import ROOT, SHIPPED


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def minor(release):
    return release.split(".")[:2]


def test_the_launchers_file_fits_rays_schema_and_scales():
    config = load("cluster.yaml")

    util.validate_config(util.prepare_config(config))

    worker = config["available_node_types"]["worker"]
    assert 0 < worker["min_workers"] < worker["max_workers"] <= config["max_workers"]
    assert minor(config["docker"]["image"].partition(":")[2]) == minor(version("ray"))


def test_the_disks_are_as_large_as_ray_makes_them_for_its_default_image():
    def sizes(config):
        machines = [each["node_config"] for each in config["available_node_types"].values()]
        return [d["Ebs"]["VolumeSize"] for m in machines for d in m.get("BlockDeviceMappings", ())]

    rays = yaml.safe_load((files("ray.autoscaler.aws") / "defaults.yaml").read_text())

    assert min(sizes(load("cluster.yaml"))) >= max(sizes(rays))


def test_the_kuberay_manifest_has_the_ray_and_the_health_checks_that_are_tested():
    spec = load("kuberay.yaml")["spec"]
    [head] = spec["headGroupSpec"]["template"]["spec"]["containers"]

    assert {each["name"]: each["value"] for each in head["env"]} == SHIPPED != {}
    assert minor(spec["rayVersion"]) == minor(version("ray"))
