"""Every interface shows the same machine, and objects know their device."""

from jobs import JobTest


class Identity(JobTest):
    def test_every_interface_agrees_on_distinct_gpus(self):
        for count in (1, 4, 64):
            gpus = self.gpus(f"--gpus {count}")
            indices, uuids, addresses, _ = zip(*gpus)
            self.assertEqual(indices, tuple(map(str, range(count))))
            self.assertEqual((len(set(uuids)), len(set(addresses))), (count, count))

    def test_a_gpu_is_the_same_in_every_job(self):
        first, second = self.gpus("--gpus 2"), self.gpus("--gpus 5")
        self.assertEqual([gpu[:3] for gpu in first], [gpu[:3] for gpu in second[:2]])

    def test_pointers_and_streams_know_their_device(self):
        self.scenario("--gpus 4", "ownership")

    def test_contexts_know_their_device(self):
        self.scenario("--gpus 4", "contexts")

    def test_peers_reach_each_other(self):
        self.scenario("--gpus 4", "peers")


class IdentityOnCuda12(Identity):
    major = 12


class Visibility(JobTest):
    def indices(self, value):
        return "".join(gpu[0] for gpu in self.gpus("--gpus 4", value))

    def test_numbers_are_read_as_cuda_reads_them(self):
        lists = {"3": "3", "2,0": "20", " 1, 3 ": "13", "1,": "1", "1x,2": "12", "+1": "1"}
        lists |= {"0,4,1": "0", "1,-1,2": "1", "2,,3": "2", "3,x,3": "3"}
        for value, expected in lists.items():
            self.assertEqual(self.indices(value), expected, value)

    def test_uuids_may_be_abbreviated(self):
        uuids = [gpu[1] for gpu in self.gpus("--gpus 4")]
        self.assertEqual(self.indices(f"{uuids[2]},{uuids[1][:6]},{uuids[3].upper()}"), "213")
        self.assertEqual(self.indices(f"{uuids[2]},0"), "2")

    def test_a_list_with_no_gpu_or_a_duplicate_gets_cudas_error(self):
        for value in ("", "4", "-1", ",0", "GPU-", "GPU-0", "GPU-ff", "none"):
            self.assertEqual(self.indices(value), "error 100", value)
        self.assertEqual(self.indices("1,2,1"), "error 101")

    def test_such_an_error_is_not_blamed_on_the_machine(self):
        self.assertNotIn("could not start", self.scenario("--gpus 2", "identity", "").stderr)


class SeveralCards(JobTest):
    def cards(self, *arguments, **env):
        """The double's UUIDs end in the card's number, and so do those derived from them."""
        return [int(gpu[1][-2:]) for gpu in self.gpus("--gpus 5", *arguments, gpus=3, **env)]

    def test_gpus_are_dealt_in_turn(self):
        self.assertEqual(self.cards(), [0, 1, 2, 0, 1])
        self.assertEqual(self.cards("4,2,1"), [1, 2, 1])

    def test_only_over_the_visible_cards(self):
        self.assertEqual(self.cards(CUDA_VISIBLE_DEVICES="2,1"), [2, 1, 2, 1, 2])

    def test_objects_contexts_and_peers(self):
        for name in ("ownership", "contexts", "peers"):
            self.scenario("--gpus 5", name, gpus=2)


class Symbols(JobTest):
    def test_devices_of_one_process_cannot_give_a_variable_two_values(self):
        self.assertIn("share its __device__", self.scenario("--gpus 2", "symbols").stderr)
