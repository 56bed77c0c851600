"""The parts of FHIR R4's resources that are read. An element that is absent is an empty one."""

import datetime
from typing import ClassVar

import msgspec


class Element(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Coding(Element, frozen=True):
    system: str = ""
    code: str = ""
    display: str = ""


class Concept(Element, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str = ""

    @property
    def codes(self) -> set[str]:
        return {one.code for one in self.coding}

    @property
    def words(self) -> str:
        """All that it says in words."""
        return " ".join([self.text, *(one.display for one in self.coding)]).strip()


class Identifier(Element, frozen=True):
    system: str = ""
    value: str = ""


class Reference(Element, frozen=True):
    reference: str = ""
    identifier: Identifier = Identifier()


class Period(Element, frozen=True):
    start: str | None = None
    end: str | None = None


class Extension(Element, frozen=True):
    url: str = ""
    value_coding: Coding = Coding()
    value_string: str = ""
    extension: tuple[Extension, ...] = ()


class Meta(Element, frozen=True):
    last_updated: datetime.datetime | None = None


class Head(Element, frozen=True):
    """What tells any resource from the others."""

    resource_type: str = ""
    id: str = ""
    meta: Meta = Meta()


class Resource(Element, frozen=True):
    """A subclass has the name of its `resourceType`. `VOID` are its statuses of what never happened."""

    VOID: ClassVar[tuple[str, ...]] = ("entered-in-error",)

    id: str = ""
    status: str = ""
    subject: Reference = Reference()

    @property
    def is_void(self) -> bool:
        return self.status in self.VOID


class Link(Element, frozen=True):
    other: Reference = Reference()
    type: str = ""


class Patient(Resource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: bool = False
    deceased_date_time: str | None = None
    extension: tuple[Extension, ...] = ()
    link: tuple[Link, ...] = ()


class Contained(Element, frozen=True):
    """A Condition, Procedure or Medication inside another resource."""

    resource_type: str = ""
    id: str = ""
    status: str = ""
    verification_status: Concept = Concept()
    code: Concept | tuple[Concept, ...] | str = Concept()  # Other types of resource have the other forms.

    @property
    def is_void(self) -> bool:
        return (
            self.status in Procedure.VOID or Condition(verification_status=self.verification_status).is_void
        )

    @property
    def concept(self) -> Concept:
        return self.code if isinstance(self.code, Concept) else Concept()


class Diagnosis(Element, frozen=True):
    condition: Reference = Reference()
    use: Concept = Concept()
    rank: int | None = None


class Hospitalization(Element, frozen=True):
    discharge_disposition: Concept = Concept()


class Encounter(Resource, frozen=True):
    VOID = ("entered-in-error", "cancelled", "planned")

    identifier: tuple[Identifier, ...] = ()
    kind: Coding = msgspec.field(default=Coding(), name="class")
    priority: Concept = Concept()
    service_type: Concept = Concept()
    period: Period = Period()
    part_of: Reference = Reference()
    diagnosis: tuple[Diagnosis, ...] = ()
    reason_code: tuple[Concept, ...] = ()
    reason_reference: tuple[Reference, ...] = ()
    hospitalization: Hospitalization = Hospitalization()
    contained: tuple[Contained, ...] = ()


class Coded(Resource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    code: Concept = Concept()
    encounter: Reference = Reference()
    recorded_date: str | None = None
    onset_date_time: str | None = None
    performed_date_time: str | None = None
    performed_period: Period = Period()

    @property
    def began(self) -> str | None:
        return self.onset_date_time or self.performed_date_time or self.performed_period.start


class Condition(Coded, frozen=True):
    verification_status: Concept = Concept()

    @property
    def is_void(self) -> bool:
        return bool(self.verification_status.codes & {"entered-in-error", "refuted"})


class Procedure(Coded, frozen=True):
    VOID = ("entered-in-error", "not-done", "preparation")


class Attachment(Element, frozen=True):
    content_type: str = ""
    data: str = ""


class Content(Element, frozen=True):
    attachment: Attachment = Attachment()


class Context(Element, frozen=True):
    encounter: tuple[Reference, ...] = ()


class DocumentReference(Resource, frozen=True):
    doc_status: str = ""
    type: Concept = Concept()
    category: tuple[Concept, ...] = ()
    date: str | None = None
    content: tuple[Content, ...] = ()
    context: Context = Context()

    @property
    def is_void(self) -> bool:
        return "entered-in-error" in (self.status, self.doc_status)


class Quantity(Element, frozen=True):
    value: float | None = None
    unit: str | None = None
    code: str | None = None


class Result(Element, frozen=True):
    code: Concept = Concept()
    value_quantity: Quantity = Quantity()
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept = Concept()


class Observation(Resource, frozen=True):
    """It has the elements of a `Result` too, as has each of its components."""

    VOID = ("entered-in-error", "cancelled", "registered")

    code: Concept = Concept()
    value_quantity: Quantity = Quantity()
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept = Concept()
    component: tuple[Result, ...] = ()
    issued: str | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period = Period()

    @property
    def known(self) -> str | None:
        period = self.effective_period
        return self.issued or self.effective_date_time or self.effective_instant or period.end or period.start


class Ingredient(Element, frozen=True):
    item_codeable_concept: Concept = Concept()
    item_reference: Reference = Reference()


class Medication(Resource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    code: Concept = Concept()
    ingredient: tuple[Ingredient, ...] = ()


class DrugUse(Resource, frozen=True):
    """The four resources that say that a drug was ordered, handed over, given or taken."""

    VOID = ("entered-in-error", "cancelled", "draft", "declined", "not-done", "not-taken", "intended")

    medication_codeable_concept: Concept = Concept()
    medication_reference: Reference = Reference()
    contained: tuple[Contained, ...] = ()
    intent: str = ""
    do_not_perform: bool = False
    authored_on: str | None = None
    when_handed_over: str | None = None
    date_asserted: str | None = None
    effective_date_time: str | None = None
    effective_period: Period = Period()

    @property
    def is_void(self) -> bool:
        return self.status in self.VOID or self.do_not_perform or self.intent == "proposal"

    @property
    def known(self) -> str | None:
        written = self.authored_on or self.when_handed_over or self.date_asserted
        return written or self.effective_date_time or self.effective_period.start


class MedicationRequest(DrugUse, frozen=True):
    pass


class MedicationDispense(DrugUse, frozen=True):
    pass


class MedicationAdministration(DrugUse, frozen=True):
    pass


class MedicationStatement(DrugUse, frozen=True):
    pass
