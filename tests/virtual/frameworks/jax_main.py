"""JAX, with one process that drives all devices."""

from support import GPUS, expect_close, expect_distinct, expect_equal, run_checks

import jax
import numpy
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

SIDE = 32 * GPUS
LEFT, RIGHT = numpy.random.default_rng(0).standard_normal((2, SIDE, SIDE), dtype=numpy.float32)
COLUMNS, ROWS, WHOLE = PartitionSpec(None, "gpus"), PartitionSpec("gpus"), PartitionSpec()

jax.config.update("jax_default_matmul_precision", "highest")


def all_devices():
    return Mesh(numpy.array(jax.devices()), "gpus")


def sharded_factors():
    """Each device has a part of every sum, so their product needs an all-reduce."""
    return (
        jax.device_put(LEFT, NamedSharding(all_devices(), COLUMNS)),
        jax.device_put(RIGHT, NamedSharding(all_devices(), ROWS)),
    )


def expect_product_on_each_device(result):
    wanted = numpy.asarray(jax.numpy.matmul(LEFT, RIGHT))
    expect_distinct([shard.device for shard in result.addressable_shards], "devices")
    for shard in result.addressable_shards:
        got = numpy.asarray(shard.data).squeeze()
        expect_close(got, wanted, f"the product on {shard.device}")


def devices():
    expect_equal({device.platform for device in jax.devices()}, {"gpu"}, "the platform")
    expect_distinct([device.local_hardware_id for device in jax.devices()], "devices")


def device_put():
    array = jax.numpy.asarray(LEFT)
    wanted = LEFT
    for device in reversed(jax.devices()):
        array, wanted = jax.device_put(array, device) + 1, wanted + 1
        expect_equal(array.devices(), {device}, "the array's device")
    expect_close(numpy.asarray(array), wanted, "the array that visited every device")


def sharded_product():
    multiply = jax.jit(jax.numpy.matmul, out_shardings=NamedSharding(all_devices(), WHOLE))
    factors = sharded_factors()
    assert "all-reduce" in multiply.lower(*factors).compile().as_text(), "there is no all-reduce"
    expect_product_on_each_device(multiply(*factors))


def summed_product(left, right):
    return lax.psum(left @ right, "gpus")


def shard_map():
    multiply = jax.jit(
        jax.shard_map(summed_product, mesh=all_devices(), in_specs=(COLUMNS, ROWS), out_specs=WHOLE)
    )
    for _ in range(2):  # XLA may record the first run in a graph, and replay that
        expect_product_on_each_device(multiply(*sharded_factors()))


def pmap():
    left, right = numpy.stack(numpy.hsplit(LEFT, GPUS)), numpy.stack(numpy.vsplit(RIGHT, GPUS))
    expect_product_on_each_device(jax.pmap(summed_product, "gpus")(left, right))


if __name__ == "__main__":
    run_checks(devices, device_put, sharded_product, shard_map, pmap)
