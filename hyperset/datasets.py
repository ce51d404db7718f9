"""Small sample data sets."""

import random
from typing import Any

# Ground truth: a dish's ingredients (key) and seasonings (value) come from the same cuisine.
CUISINES = {
    "tomato, pasta, mozzarella, courgette, olives": "basil, oregano, olive oil, parmesan",
    "salmon, tofu, seaweed, udon, daikon": "miso, wasabi, mirin, dashi",
    "lentils, paneer, basmati, cauliflower, okra": "turmeric, garam masala, ghee, fenugreek",
    "tortilla, black beans, avocado, sweetcorn, pork": "chipotle, jalapeno, epazote, achiote",
    "prawns, rice noodles, papaya, peanuts, bamboo": "lemongrass, fish sauce, galangal, lime",
    "chickpeas, lamb, aubergine, bulgur, pitta": "tahini, sumac, za'atar, mint",
    "herring, potato, beetroot, rye bread, cabbage": "dill, caraway, horseradish, juniper",
    "duck, leek, mushrooms, brie, shallots": "tarragon, thyme, mustard, white wine",
    "apple, pear, oats, pastry, walnuts": "cinnamon, vanilla, honey, nutmeg",
    "plantain, goat, yam, callaloo, snapper": "allspice, scotch bonnet, rum, tamarind",
}

# Ground truth: each team's subject words and median minutes. Customers also correlate with teams.
TEAMS = {
    "billing": ("invoice refund charge card payment receipt price", 30),
    "access": ("password login locked account reset code email", 10),
    "faults": ("crash error slow broken timeout upload report", 90),
}
FILLER_WORDS = "please help with my the again today urgent cannot problem"
CUSTOMER_COUNT = 60
CUSTOMER_TEAM_PROBABILITY = 0.7  # that a ticket goes to its customer's team, and not a random one
FRAUD_PROBABILITY = 0.05


def synthetic_dishes(
    count: int = 1_000, seed: int = 0, noise_probability: float = 0.05
) -> list[dict[str, list[str]]]:
    """Return `count` pairs, with ingredients on the left and seasonings on the right.

    `noise_probability` is the probability, per member, that a set gets one random member.
    """
    rng = random.Random(seed)
    cuisines = [[names.split(", ") for names in sides] for sides in CUISINES.items()]

    def sample_set(cuisine: list[list[str]], side_index: int) -> list[str]:
        members = rng.sample(cuisine[side_index], rng.randint(2, 4))
        if rng.random() < noise_probability * len(members):
            random_cuisine = rng.choice(cuisines)
            members[0] = rng.choice(random_cuisine[side_index])
        return sorted(set(members))

    return [
        {"left": sample_set(cuisine, 0), "right": sample_set(cuisine, 1)}
        for cuisine in rng.choices(cuisines, k=count)
    ]


def synthetic_tickets(count: int = 600, seed: int = 0) -> list[dict[str, Any]]:
    """Return `count` support tickets, whose `team` is predictable from the other columns."""
    rng = random.Random(seed)
    teams = list(TEAMS)
    tickets = []
    for index in range(count):
        customer = rng.randrange(CUSTOMER_COUNT)
        if rng.random() < CUSTOMER_TEAM_PROBABILITY:
            team = teams[customer % len(teams)]
        else:
            team = rng.choice(teams)
        team_words, median_minutes = TEAMS[team]
        noise_words, _ = TEAMS[rng.choice(teams)]
        subject = [
            *rng.sample(team_words.split(), 2),
            rng.choice(noise_words.split()),
            *rng.sample(FILLER_WORDS.split(), 2),
        ]
        tickets.append(
            {
                "ticket": f"T{seed}-{index}",
                "team": team,
                "subject": " ".join(rng.sample(subject, len(subject))),
                "plan": rng.choice(["free", "pro", "pro" if team == "billing" else "free"]),
                "minutes": round(median_minutes * rng.lognormvariate(0, 0.8), 1),
                "customer": f"C{customer}",
            }
        )
    return tickets


def synthetic_payments(count: int = 3_000, seed: int = 0) -> list[dict[str, Any]]:
    """Return `count` payments. 5% are frauds: typically larger, online and from newer accounts."""
    rng = random.Random(seed)
    payments = []
    for index in range(count):
        is_fraud = rng.random() < FRAUD_PROBABILITY
        payments.append(
            {
                "payment": f"P{seed}-{index}",
                "outcome": "fraud" if is_fraud else "honest",
                "amount": round(rng.lognormvariate(4.8 if is_fraud else 3.5, 0.8), 2),
                "account_days": round(rng.lognormvariate(4 if is_fraud else 6, 1)),
                "channel": "online" if rng.random() < (0.85 if is_fraud else 0.35) else "shop",
            }
        )
    return payments


def digits() -> list[dict[str, Any]]:
    """Return scikit-learn's real 8×8 handwritten digits, by Alpaydin and Kaynak, as nodes."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return [
        {"id": f"digit-{index}", "label": str(label), "features": {"pixels": image}}
        for index, (image, label) in enumerate(zip(images.tolist(), labels, strict=True))
    ]
