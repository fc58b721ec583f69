import aiohttp
from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    async def at(cls, address, port):
        url = f"http://{address}:{port}/metrics"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return cls(await response.text())

    @classmethod
    async def of(cls, pod):
        return await cls.at(pod.address, pod.port("metrics"))

    def __call__(self, metric, **labels):
        """The sum of the matching series, or None if there is none."""
        values = [
            each.value
            for each in self.samples
            if each.name == metric and labels.items() <= each.labels.items()
        ]
        return sum(values) if values else None

    def labels_of(self, metric):
        return {label for each in self.samples if each.name == metric for label in each.labels}
